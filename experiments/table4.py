"""Table IV: Table II's methods in the open world, on the test split."""

from runner import run_script
from sources import BENCHMARKS
from study import Study
from table2 import rows_of


def main() -> None:
    study = Study("table4", "IV", __doc__, BENCHMARKS)
    study.compare(rows_of(study), split="test", world="open")


if __name__ == "__main__":
    run_script(main)
