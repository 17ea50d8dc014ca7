"""Figure 2: other ways to get the feasibility, in the open world, on the validation split."""

from rows import Row
from runner import run_script
from study import Study

ROWS = [
    Row("Co-CGE_ff", f"{way};{similarity}", {"rho_mix": mix, "similarity": similarity})
    for way, mix in (("transfer", "mean"), ("direct", "direct"))
    for similarity in ("cosine", "exp-distance", "distance")
]

if __name__ == "__main__":
    run_script(lambda: Study("figure2", "Figure 2", __doc__, ["mit-states"]).compare(ROWS, split="val", world="open"))
