"""Turn a table's rows into trained runs, and their figures into a table beside the published ones."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from runner import RESULTS, World, all_trained, argument_parser, summary, write_table
from sources import BENCHMARKS, DEMOS, find_dataset

from cocge_pyg import CocgeError, Config, evaluate
from cocge_pyg.datasets import Splits
from cocge_pyg.models import model_options
from cocge_pyg.scripting import parse_assignments

FIGURES = ("best_seen", "best_unseen", "best_hm", "auc")

# The paper's names: _ff is a frozen backbone, and _cw closed-world training. The others train in the open world.
METHODS: dict[str, dict[str, Any]] = {
    "AoP": {"model": "aop"},
    "LE+": {"model": "le-plus"},
    "TMN": {"model": "tmn"},
    "SymNet": {"model": "symnet"},
    "CompCos_cw": {"model": "compcos-cw"},
    "CGE_ff": {"model": "cge"},
    "Co-CGE_cw_ff": {"model": "cocge-cw"},
    "CGE": {"model": "cge", "finetune": True},
    "Co-CGE_cw": {"model": "cocge-cw", "finetune": True},
    "CompCos": {"model": "compcos", "world": "open"},
    "Co-CGE_ff": {"model": "cocge", "world": "open"},
    "Co-CGE": {"model": "cocge", "world": "open", "finetune": True},
    "VisualProduct": {"model": "visual-product", "finetune": True},
    "WordEmbedding": {"model": "word-embedding", "finetune": True},
}
# The world decides only which epoch these keep.
_SAME_IN_BOTH_WORLDS = {"aop", "le-plus", "tmn", "symnet", "compcos-cw"}
_QUICK_OPTIONS = {"hidden": 16, "embedding": 16, "modules": 2, "width": 2}


@dataclass(frozen=True)
class Row:
    """One of ``METHODS``, with other ``settings``, and masked by the feasibility of the method ``mask_from``."""

    method: str
    variant: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    mask_from: str | None = None


class Study:
    """A script's arguments and data. ``name`` is its files', and ``table`` its name in ``published.csv``."""

    def __init__(self, name: str, table: str, description: str | None, datasets: Sequence[str]) -> None:
        parser = argument_parser(description, data="the folder that holds the data sets' folders")
        parser.add_argument("--datasets", nargs="+", choices=BENCHMARKS + DEMOS, default=datasets)
        parser.add_argument("--methods", nargs="*", choices=METHODS, default=[*METHODS], help="leave other rows empty")
        parser.add_argument("--add", nargs="+", default=[], metavar="MODEL", help="a row for each, such as your own")
        parser.add_argument("--frozen", action="store_true", help="freeze the backbone in fine-tuned rows")
        parser.add_argument("--share-runs", action="store_true", help="train methods without a graph for one world")
        parser.add_argument("--feature-file", metavar="NAME", help="in each data set's folder, in place of its images")
        parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for all runs")
        parser.add_argument("--quick", action="store_true", help="check the code: one seed, two epochs, narrow models")
        parser.add_argument("--stand-in", action="store_true", help="as --quick, on the pair lists and random features")
        args = self.args = parser.parse_args()
        args.quick |= args.stand_in
        args.frozen |= args.stand_in or args.feature_file is not None
        args.seeds = args.seeds[:1] if args.quick else args.seeds
        if (args.quick or set(args.datasets) & set(DEMOS)) and args.out == RESULTS:
            args.out = args.runs / "checks"  # Such figures are no results.
        self.name, self.table, self.title = name, table, (description or name).splitlines()[0]
        for model in args.add:
            model_options(model)
            if model in METHODS:
                raise CocgeError(f"The paper has a row named {model}. Register your model under another name.")
        self.methods = METHODS | {model: {"model": model} for model in args.add}
        self.settings = parse_assignments(args.set)
        self.datasets: dict[str, Splits | None] = {
            name: find_dataset(name, args.data, args.runs, stand_in=args.stand_in, feature_file=args.feature_file)
            for name in args.datasets
        }

    def config(self, dataset: str, row: Row, world: World) -> Config:
        settings = {"world": world, "finetune": False, **self.methods[row.method], **row.settings}
        options = model_options(settings["model"])
        if self.args.share_runs and settings["model"] in _SAME_IN_BOTH_WORLDS:
            settings["world"] = "open"
        settings["finetune"] &= not self.args.frozen
        if self.args.quick:
            narrow = {} if row.method in self.args.add else _QUICK_OPTIONS
            settings |= {"epochs": 2} | {name: value for name, value in narrow.items() if name in options}
        # A model's own setting applies to the rows that have it.
        foreign = {name for method in self.methods.values() for name in model_options(method["model"])} - options.keys()
        settings |= {name: value for name, value in self.settings.items() if name not in foreign}
        return Config.create("demo" if dataset in DEMOS else dataset, **settings)

    def runs(self, dataset: str, rows: Sequence[Row], world: World) -> list[list[Path]]:
        """Each row's folders, one a seed; none for a row that is left empty."""
        data, names = self.datasets[dataset], {row.method for row in rows}
        # Freezing a row that has a frozen twin would only print the twin under the wrong name.
        skipped = {name for name in names if self.args.frozen and f"{name}_ff" in names}
        chosen = {*self.args.methods, *self.args.add} - skipped
        seeds: list[list[int]] = [self.args.seeds if row.method in chosen else [] for row in rows]
        if data is None:
            return [[] for _ in rows]
        configs = [
            self.config(dataset, row, world).updated(seed=seed)
            for row, wanted in zip(rows, seeds, strict=True)
            for seed in wanted
        ]
        folders = iter(all_trained(data, configs, self.args))
        return [[next(folders) for _ in wanted] for wanted in seeds]

    def first_runs(self, *methods: str) -> Iterator[tuple[str, Splits, list[Path]]]:
        """For pictures: each data set that is here, with the first seed's open-world run of each method."""
        if self.args.add:
            raise CocgeError(f"{self.table} shows the paper's own model, and takes no other. Leave out --add.")
        self.args.seeds, self.args.methods = self.args.seeds[:1], methods
        for name, data in self.datasets.items():
            if data is not None:
                yield name, data, [runs[0] for runs in self.runs(name, [Row(method) for method in methods], "open")]

    def compare(self, rows: Sequence[Row], *, split: str, world: World) -> None:
        """Train and evaluate all rows on all data sets, and write the table."""
        lines, rows = [], [*rows, *map(Row, self.args.add)]
        for name, data in self.datasets.items():
            for row, runs in zip(rows, self.runs(name, rows, world), strict=True):
                masks: Sequence[Path | None] = [None] * len(runs)
                if runs and row.mask_from:
                    masks = self.runs(name, [Row(row.mask_from)], world)[0]
                    if not masks:
                        raise CocgeError(f"{row.method} needs the masks of {row.mask_from}. Add that to --methods.")
                device = self.settings.get("device", "auto")
                results = [
                    evaluate(run, split=split, world=world, mask_from=mask, data=data, device=device).to_dict()
                    for run, mask in zip(runs, masks, strict=True)
                ]
                epochs = [f"{result['epoch']}/{result['epochs_trained']}" for result in map(_result, runs)]
                lines.append(self.line(name, row, results, FIGURES) | {"kept_of_epochs": " ".join(epochs)})
        self.write(lines)

    def line(
        self, dataset: str, row: Row, results: Sequence[Mapping[str, Any]], figures: Sequence[str]
    ) -> dict[str, object]:
        """Our mean and deviation over ``results``, and the paper's figures: MIT-States' where it has only those."""
        keys = [(self.table, source, row.method, row.variant) for source in (dataset, "mit-states")]
        paper = next((_published()[key] for key in keys if key in _published()), {})
        finetuned = self.methods[row.method].get("finetune") and not self.args.frozen
        line: dict[str, object] = {"dataset": dataset, "method": row.method, "variant": row.variant}
        line |= {"backbone": ("fine-tuned" if finetuned else "frozen") if results else "", "seeds": len(results) or ""}
        for figure in figures:
            line |= summary(figure, [result[figure] for result in results]) | {f"{figure}_paper": paper.get(figure, "")}
        return line | {"paper_dataset": paper.get("dataset", "")}

    def write(self, lines: Sequence[Mapping[str, object]]) -> None:
        changes = ", ".join(f"`{name}={value}`" for name, value in self.settings.items()) or "none"
        check = " A check of the code: the figures mean nothing." if self.args.quick else ""
        shared = " Methods without a graph keep their best open-world epoch." if self.args.share_runs else ""
        caption = f"{self.title}\n\nSettings changed from the paper's: {changes}.{shared}{check}"
        write_table(self.args.out / f"{self.name}.csv", lines, caption=caption)


def _result(run: Path) -> Mapping[str, Any]:
    return dict(json.loads((run / "result.json").read_bytes()))


@cache
def _published() -> dict[tuple[str, ...], dict[str, str]]:
    rows = csv.DictReader((Path(__file__).parent / "published.csv").read_text(encoding="utf-8").splitlines())
    return {(row["table"], row["dataset"], row["method"], row["variant"]): row for row in rows}
