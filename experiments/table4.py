"""Table IV: Table II's methods in the open world, on the test split."""

from runner import run_script
from sources import BENCHMARKS
from study import Study
from table2 import ROWS

if __name__ == "__main__":
    run_script(lambda: Study("table4", "IV", __doc__, BENCHMARKS).compare(ROWS, split="test", world="open"))
