"""Table III: what the graph's connections add, in the closed world, on the validation split."""

from rows import Row
from runner import run_script
from study import Study

ROWS = [
    Row("VisualProduct"),
    Row("WordEmbedding", "mean", {"combine": "mean"}),
    Row("WordEmbedding", "concat", {"combine": "concat"}),
    Row("CGE", "s<->o=0;self_loop=0", {"primitive_to_primitive": "zero", "composition_self_loop": False}),
    Row("CGE", "s<->o=0", {"primitive_to_primitive": "zero"}),
    Row("CGE"),
    Row("Co-CGE_cw"),
]

if __name__ == "__main__":
    run_script(lambda: Study("table3", "III", __doc__, ["mit-states"]).compare(ROWS, split="val", world="closed"))
