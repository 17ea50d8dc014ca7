"""Table VIII: the unseen states that Co-CGE finds most and least feasible for an object."""

from runner import run_script
from study import Study

from cocge_pyg import Checkpoint

OBJECTS = {
    "mit-states": ["cat", "tomato", "house", "banana", "knife"],
    "cgqa": ["dog", "wine", "fruit", "jacket", "window"],
}


def main() -> None:
    study, lines = Study("table8", "VIII", __doc__, list(OBJECTS)), []
    for name, _, (run,) in study.first_runs("Co-CGE"):
        checkpoint = Checkpoint.load(run)
        space, rho = checkpoint.space, checkpoint.feasibility()
        seen = space.seen_mask.view(space.shape)
        for object_ in OBJECTS.get(name, space.objects):
            column = space.objects.index(object_)
            states = [space.states[s] for s in rho[:, column].argsort(descending=True) if not seen[s, column]]
            most, least = (", ".join(ranked[:3]) for ranked in (states, states[::-1]))
            lines.append({"dataset": name, "object": object_, "most_feasible": most, "least_feasible": least})
    study.write(lines)


if __name__ == "__main__":
    run_script(main)
