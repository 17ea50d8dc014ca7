"""Table VII: Table IV's models on another data set's images, of all splits, whose state and object they know."""

from itertools import permutations

from galleries import Gallery
from rows import Row
from runner import run_script
from sources import SPLITS
from study import Study

METHODS = ["SymNet", "CGE_ff", "Co-CGE_cw_ff", "CGE", "Co-CGE_cw", "CompCos", "Co-CGE_ff", "Co-CGE"]


def main() -> None:
    study, lines = Study("table7", "VII", __doc__, ["mit-states", "cgqa"]), []
    for source, target in permutations(study.datasets, 2):
        rows, data = [Row(method, f"train={source}") for method in METHODS + study.args.add], study.datasets[target]
        for row, runs in zip(rows, study.runs(source, rows, "open") if data else [[]] * len(rows), strict=True):
            galleries = (Gallery(run, data, SPLITS) for run in runs if data)
            results = [gallery.recognition() for gallery in galleries if gallery.names]
            lines.append(study.line(target, row, results, ("best_seen", "best_unseen", "best_hm")))
    study.write(lines)


if __name__ == "__main__":
    run_script(main)
