"""The sampled loss against the exact one, in the open world, on the test split."""

from rows import Row
from runner import run_script
from study import Study

ROWS = [Row("Co-CGE_ff", f"negatives={count or 'all'}", {"negatives": count}) for count in (0, 4096, 256)]

if __name__ == "__main__":
    run_script(lambda: Study("sampled_loss", "", __doc__, ["cgqa"]).compare(ROWS, split="test", world="open"))
