"""Table II: the closed world, on the test split."""

from rows import OUR_ROWS, Row
from runner import run_script
from sources import BENCHMARKS
from study import Study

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


def rows_of(study: Study) -> list[Row]:
    """A table of labels has no published figures to stand beside, and so also gets this project's own models."""
    return ROWS + OUR_ROWS if study.args.labels else ROWS


def main() -> None:
    study = Study("table2", "II", __doc__, BENCHMARKS)
    study.compare(rows_of(study), split="test", world="closed")


if __name__ == "__main__":
    run_script(main)
