"""Table V: margins, feasibility and edge weights, in the open world, on the validation split, without hard masks."""

from itertools import product

from rows import Row
from runner import run_script
from study import Study


def compcos(variant: str, **settings: object) -> Row:
    return Row("CompCos", variant, {"hard_mask": False, **settings})


def edges(method: str, between_primitives: str, at_primitives: str, at_compositions: str) -> Row:
    """The paper's arrows read "depends on", so its c->p is what a composition receives."""
    variant = f"s<->o={between_primitives};p->c={at_primitives};c->p={at_compositions}".replace("one", "1")
    settings = {
        "primitive_to_primitive": between_primitives,
        "composition_to_primitive": at_primitives,
        "primitive_to_composition": at_compositions,
    }
    return Row(method, variant, settings)


ROWS = [
    Row("CompCos_cw"),
    compcos("margin=none", alpha=0),
    compcos("margin=constant", warmup=0),
    compcos("margin=warmup"),
    compcos("rho=state", rho_mix="state"),
    compcos("rho=obj", rho_mix="object"),
    compcos("rho=max", rho_mix="max"),
    compcos("rho=mean"),
    *(edges("Co-CGE_ff", a, b, c) for c, a, b in product(("rho", "one"), ("one", "rho"), ("one", "rho"))),
    edges("Co-CGE", "rho", "rho", "one"),
]

if __name__ == "__main__":
    run_script(lambda: Study("table5", "V", __doc__, ["mit-states"]).compare(ROWS, split="val", world="open"))
