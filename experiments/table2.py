"""Table II: the closed world, on the test split."""

from runner import run_script
from sources import BENCHMARKS
from study import Row, Study

ROWS = [
    Row("AoP"),
    Row("LE+"),
    Row("TMN"),
    Row("SymNet"),
    Row("CompCos_cw"),
    Row("CGE_ff"),
    Row("Co-CGE_cw_ff"),
    Row("CGE"),
    Row("Co-CGE_cw"),
    # These three keep their open-world training; only the candidates shrink.
    Row("CompCos"),
    Row("Co-CGE_ff"),
    Row("Co-CGE"),
]

if __name__ == "__main__":
    run_script(lambda: Study("table2", "II", __doc__, BENCHMARKS).compare(ROWS, split="test", world="closed"))
