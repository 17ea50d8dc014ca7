"""Turn a table's rows into trained runs, and their figures into a table beside the published ones."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

from draws import Draws, drawn, read_draws, write_draws
from given_inputs import with_inputs
from rows import METHODS, Row
from runner import (
    RESULTS,
    World,
    argument_parser,
    best_rates,
    read_table,
    result_of,
    summary,
    trained_with_seeds,
    write_table,
)
from sources import BENCHMARKS, DEMOS, find_dataset, like_cgqa

from cocge_pyg import Checkpoint, CocgeError, Config, evaluate
from cocge_pyg.datasets import Splits, load_splits
from cocge_pyg.models import model_options
from cocge_pyg.scripting import parse_assignments, read_log

FIGURES = ("best_seen", "best_unseen", "best_hm", "auc")
_LOSS_OVER_ALL_PAIRS, _NEGATIVES = ("cocge", "compcos"), 4096
_QUICK_OPTIONS = {"hidden": 16, "embedding": 16, "modules": 2, "width": 2}


class Study:
    """A script's arguments and data. ``name`` is its files', and ``table`` its name in ``published.csv``."""

    def __init__(self, name: str, table: str, description: str | None, datasets: Sequence[str]) -> None:
        parser = argument_parser(description, data="the folder that holds the data sets' folders")
        parser.add_argument("--datasets", nargs="+", choices=BENCHMARKS + DEMOS, default=datasets)
        parser.add_argument("--labels", type=Path, help="a CSV file of labels, in place of the paper's data sets")
        parser.add_argument("--methods", nargs="*", choices=METHODS, default=[*METHODS], help="leave other rows empty")
        parser.add_argument("--keep-others", action="store_true", help="fill those from the table that is there")
        parser.add_argument("--rates", type=float, nargs="+", default=[], help="learning rates to choose from")
        parser.add_argument("--resamples", type=int, default=0, help="bootstrap draws to keep for conclusions.py")
        parser.add_argument("--add", nargs="+", default=[], metavar="MODEL", help="a row for each, such as your own")
        parser.add_argument("--frozen", action="store_true", help="freeze the backbone in fine-tuned rows")
        parser.add_argument("--even-inputs", action="store_true", help="centre the words and even out the features")
        parser.add_argument("--feature-file", metavar="NAME", help="in each data set's folder, in place of its images")
        parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for all runs")
        parser.add_argument(
            "--set-for", action="append", default=[], nargs=2, metavar=("METHOD", "NAME=VALUE"), help="for one method"
        )
        parser.add_argument("--quick", action="store_true", help="check the code: one seed, two epochs, narrow models")
        parser.add_argument("--stand-in", action="store_true", help="as --quick, on the pair lists and random features")
        args = self.args = parser.parse_args()
        args.quick |= args.stand_in
        args.frozen |= args.stand_in or args.feature_file is not None
        if args.even_inputs and not (args.labels and args.frozen):
            raise CocgeError("--even-inputs changes the frozen features of a table. Give --labels and --frozen too.")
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
        self._settings_for: dict[str, dict[str, Any]] = {method: {} for method in self.methods}
        for method, assignment in args.set_for:
            if method not in self.methods:
                raise CocgeError(f"--set-for names no method: {method!r}. Choose one of {', '.join(self.methods)}.")
            if "=" not in assignment:
                raise CocgeError(f"--set-for {method} {assignment} has no value. Write it like {method} lr=1e-4.")
            self._settings_for[method] |= parse_assignments([assignment])
        self._model_settings = {name for method in self.methods.values() for name in model_options(method["model"])}
        self.datasets: dict[str, Splits | None]
        if args.labels:
            own = args.labels.resolve().parent.name
            config = Config.create("fast", **like_cgqa() | self._general())
            data = load_splits(args.labels, config)
            self.datasets = {own: with_inputs(data, config, even=args.even_inputs) if args.frozen else data}
        else:
            self.datasets = {
                name: find_dataset(name, args.data, args.runs, stand_in=args.stand_in, feature_file=args.feature_file)
                for name in args.datasets
            }
        self.file = args.out / (f"{name}_{own}.csv" if args.labels else f"{name}.csv")

    def _general(self) -> dict[str, Any]:
        return {name: value for name, value in self.settings.items() if name not in self._model_settings}

    def config(self, dataset: str, row: Row, world: World) -> Config:
        settings = {"world": world, "finetune": False, **self.methods[row.method]}
        options = model_options(settings["model"])
        settings["finetune"] &= not self.args.frozen
        if self.args.quick:
            narrow = {} if row.method in self.args.add else _QUICK_OPTIONS
            settings |= {"epochs": 2} | {name: value for name, value in narrow.items() if name in options}
        if self.args.labels:
            settings |= like_cgqa() | ({"negatives": _NEGATIVES} if settings["model"] in _LOSS_OVER_ALL_PAIRS else {})
        settings |= {**self._changes(row), **row.settings}
        preset = "cgqa" if self.args.labels else "demo" if dataset in DEMOS else dataset
        return Config.create(settings.pop("preset", preset), **settings)

    def _changes(self, row: Row) -> dict[str, Any]:
        """What ``--set`` and ``--set-for`` change: not what the row is about, nor the settings of other models."""
        foreign = self._model_settings - model_options(self.methods[row.method]["model"]).keys()
        shared = {name: value for name, value in self.settings.items() if name not in foreign}
        own = self._settings_for[row.method]
        return {name: value for name, value in (shared | own).items() if name not in row.settings}

    def runs(self, dataset: str, rows: Sequence[Row], world: World) -> list[list[Path]]:
        """Each row's folders, one a seed; none for a row that is left empty."""
        data, names = self.datasets[dataset], {row.method for row in rows}
        # Freezing a row that has a frozen twin would only print the twin under the wrong name.
        skipped = {name for name in names if self.args.frozen and f"{name}_ff" in names}
        chosen = {*self.args.methods, *self.args.add} - skipped
        if data is None:
            return [[] for _ in rows]
        wanted = [row for row in rows if row.method in chosen]
        configs = [self.config(dataset, row, world) for row in wanted]
        if self.args.rates:  # A method's variants take its rate, so that they differ in one thing only.
            rates = best_rates(data, [self.config(dataset, Row(row.method), world) for row in wanted], self.args)
            configs = [config.updated(lr=rate) for config, rate in zip(configs, rates, strict=True)]
        folders = iter(trained_with_seeds(data, configs, self.args))
        return [next(folders) if row.method in chosen else [] for row in rows]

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
        lines, rows, draws = [], [*rows, *map(Row, self.args.add)], dict[tuple[str, str], Draws]()
        for name, data in self.datasets.items():
            for row, runs in zip(rows, self.runs(name, rows, world), strict=True):
                masks, device = self._masks(name, row, world) if runs else [], self.settings.get("device", "auto")
                found = [
                    evaluate(run, split=split, world=world, mask_from=mask, data=data, device=device)
                    for run, mask in zip(runs, masks, strict=True)
                ]
                epochs = [f"{result['epoch']}/{result['epochs_trained']}" for result in map(result_of, runs)]
                line = self.line(name, row, [result.to_dict() for result in found], FIGURES)
                rate = f"{Checkpoint.load(runs[0]).config.lr:g}" if runs else ""
                tried = " ".join(f"{rate:g}" for rate in self.args.rates if runs)
                lines.append(line | {"lr": rate, "rates_tried": tried, "kept_of_epochs": " ".join(epochs)})
                seconds = [entry["seconds"] for run in runs for entry in read_log(run)]
                lines[-1]["seconds_an_epoch"] = f"{median(seconds):.1f}" if runs else ""
                if runs and data and self.args.resamples:
                    draws[name, row.label] = drawn(runs, found, masks, data, self.args.resamples)
        self.write(lines)
        if draws:
            path = self.args.out / "draws" / f"{self.name}.csv"
            write_draws(path, read_draws(path) | draws)

    def _masks(self, dataset: str, row: Row, world: World) -> Sequence[Path | None]:
        """For each seed, the run whose feasibility masks the row."""
        if row.mask_from is None:
            return [None] * len(self.args.seeds)
        if not (masks := self.runs(dataset, [Row(row.mask_from)], world)[0]):
            raise CocgeError(f"{row.method} needs the masks of {row.mask_from}. Add that to --methods.")
        return masks

    def line(
        self, dataset: str, row: Row, results: Sequence[Mapping[str, Any]], figures: Sequence[str], table: str = ""
    ) -> dict[str, object]:
        """Our mean and deviation over ``results``, and the paper's figures: MIT-States' where it has only those."""
        keys = [(table or self.table, source, row.method, row.variant) for source in (dataset, "mit-states")]
        paper = next((_published()[key] for key in keys if key in _published()), {})
        finetuned = self.methods[row.method].get("finetune") and not self.args.frozen
        line: dict[str, object] = {"dataset": dataset, "method": row.method, "variant": row.variant}
        line |= {"backbone": ("fine-tuned" if finetuned else "frozen") if results else "", "seeds": len(results) or ""}
        for figure in figures:
            line |= summary(figure, [result[figure] for result in results]) | {f"{figure}_paper": paper.get(figure, "")}
        if "auc" in figures:
            line["best_seed"] = summary("auc", [max((result["auc"] or 0 for result in results), default=None)])["auc"]
        line["changes"] = " ".join(f"{name}={value}" for name, value in self._changes(row).items() if results)
        if self.args.labels:  # No published figure compares.
            line["inputs"] = ("evened" if self.args.even_inputs else "as they are") if results else ""
            return {name: value for name, value in line.items() if not name.endswith("_paper")}
        return line | {"paper_dataset": paper.get("dataset", "")}

    def write(self, lines: Sequence[Mapping[str, object]]) -> None:
        is_published = not self.args.labels
        notes = {
            "The data is not C-GQA, though the settings are.": not is_published,
            "The column `changes` has the settings that differ from the paper's.": True,
            "The published AoP, LE+ and TMN seem to come from earlier papers.": is_published and self.table == "II",
            "A check of the code: the figures mean nothing.": self.args.quick,
        }
        caption = f"{self.title}\n\n{' '.join(note for note, applies in notes.items() if applies)}"
        if self.args.keep_others:
            stored = {_key(line): line for line in read_table(self.file)}
            lines = [line if line["seeds"] else {**line, **stored.get(_key(line), {})} for line in lines]
        write_table(self.file, lines, caption=caption)


def _key(line: Mapping[str, object]) -> tuple[object, ...]:
    return line["dataset"], line["method"], line["variant"]


@cache
def _published() -> dict[tuple[str, ...], dict[str, str]]:
    rows = csv.DictReader((Path(__file__).parent / "published.csv").read_text(encoding="utf-8").splitlines())
    return {(row["table"], row["dataset"], row["method"], row["variant"]): row for row in rows}
