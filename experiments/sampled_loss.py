"""The sampled loss against the exact one, in the open world, on the test split."""

from rows import Row
from runner import run_script
from study import Study

ROWS = [
    # A time limit would end the slow row alone, which would then show its budget.
    Row("Co-CGE_ff", "negatives=all", {"negatives": 0, "max_minutes": None}),
    *(Row("Co-CGE_ff", f"negatives={count}", {"negatives": count}) for count in (4096, 256)),
]

if __name__ == "__main__":
    run_script(lambda: Study("sampled_loss", "", __doc__, ["cgqa"]).compare(ROWS, split="test", world="open"))
