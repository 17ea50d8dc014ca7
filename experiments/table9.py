"""Table IX: retrieval, on a model's own test split and on Table VII's images of the other data set."""

from collections import defaultdict
from statistics import mean

from galleries import Gallery
from rows import Row
from runner import run_script
from sources import SPLITS
from study import Study
from table7 import METHODS

FIGURES = ("retrieval_seen", "retrieval_unseen", "retrieval_hm")

Result = dict[str, float | None]


def average(results: tuple[Result, ...]) -> Result:
    values = {figure: [value for result in results if (value := result[figure]) is not None] for figure in FIGURES}
    return {figure: mean(found) if len(found) == len(results) else None for figure, found in values.items()}


def main() -> None:
    study, lines = Study("table9", "IX", __doc__, ["mit-states", "cgqa"]), []
    by_method: dict[str, list[list[Result]]] = defaultdict(list)
    for source in study.datasets:
        rows = [Row(method, f"train={source}") for method in METHODS + study.args.add if method != "SymNet"]
        for row, runs in zip(rows, study.runs(source, rows, "open"), strict=True):
            for target, data in study.datasets.items():
                galleries = (Gallery(run, data, ["test"] if target == source else SPLITS) for run in runs if data)
                results = [gallery.retrieval() for gallery in galleries if gallery.names]
                by_method[row.method].append(results)
                lines.append(study.line(target, row, results, FIGURES))
    for method, settings in by_method.items():
        # A seed has an average only if it has every setting.
        lines.append(study.line("average", Row(method), list(map(average, zip(*settings, strict=False))), FIGURES))
    study.write(lines)


if __name__ == "__main__":
    run_script(main)
