"""Table VI: hard masks from another model's feasibility, in the open world, on the validation split."""

from rows import Row
from runner import run_script
from study import Study

ROWS = [
    Row(method, f"mask={mask or 'none'}", mask_from=mask)
    for method in ("LE+", "TMN", "SymNet", "CompCos_cw", "Co-CGE_cw", "Co-CGE")
    for mask in (None, "CompCos", "Co-CGE")
]

if __name__ == "__main__":
    run_script(lambda: Study("table6", "VI", __doc__, ["mit-states"]).compare(ROWS, split="val", world="open"))
