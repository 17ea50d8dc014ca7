"""Several runs in one table: those that differ only in their seed make a row."""

import logging
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cocge_pyg.config.settings import Config
from cocge_pyg.data.dataset import Dataset
from cocge_pyg.errors import CocgeError
from cocge_pyg.evaluation.of_run import evaluate
from cocge_pyg.store.folder import RunFolder
from cocge_pyg.utils.storage import fingerprint

logger = logging.getLogger(__name__)

FIGURES = ("auc", "best_hm", "best_seen", "best_unseen")

_SEED_PREFIX = "seed-"
# These do not change the method whose figures are shown.
_INCIDENTAL = {"seed", "split_seed", "refit", "device", "path", "backend", "tile", "memory_budget_mib"}
# A reader must see a difference in these even between two models.
_CONDITIONS = {"data", "world", "backbone", "finetune", "tune_blocks"}
_SETTINGS_IN_A_NAME = 3


@dataclass(frozen=True, kw_only=True)
class Row:
    """One method. ``values`` holds each figure for each of the ``runs``, or ``None`` where it is undefined."""

    name: str
    world: str
    runs: list[Path]
    seeds: list[int]
    values: dict[str, list[float | None]]

    def mean(self, figure: str) -> float | None:
        return statistics.fmean(known) if (known := self._complete(figure)) else None

    def deviation(self, figure: str) -> float | None:
        """The sample's standard deviation, which one run does not have."""
        return statistics.stdev(known) if len(known := self._complete(figure)) > 1 else None

    def _complete(self, figure: str) -> list[float]:
        known = [value for value in self.values[figure] if value is not None]
        return known if len(known) == len(self.runs) else []


@dataclass(frozen=True)
class _Run:
    folder: RunFolder
    config: Config

    @cached_property
    def method(self) -> dict[str, Any]:
        settings = {name: value for name, value in self.config.to_dict().items() if name not in _INCIDENTAL}
        own = self.folder.own_labels()
        labels = own and fingerprint({}, sorted((image, pair) for image, (pair, _) in own.rows().items()))[:6]
        return settings | {"data": str(self.folder.data_path().resolve()), "labels": labels}

    @property
    def series(self) -> Path | None:
        """The folder that ``--seeds`` wrote. Two such folders may be of different code, whatever their settings."""
        return self.folder.path.parent if _is_seed(self.folder.path) else None


def seed_folder(out: Path, seed: int) -> Path:
    return out / f"{_SEED_PREFIX}{seed}"


def seed_folders(out: Path) -> list[Path]:
    """The runs that ``--seeds`` has started in ``out``."""
    numbered = (path for path in out.glob(f"{_SEED_PREFIX}*") if _is_seed(path))
    return sorted(path for path in numbered if RunFolder(path).description.is_file())


def _is_seed(path: Path) -> bool:
    return path.name.startswith(_SEED_PREFIX) and path.name.removeprefix(_SEED_PREFIX).isdecimal()


def runs_in(folder: Path, depth: int = 2) -> Iterator[Path]:
    """The folder itself if it is a run, and else the runs below it."""
    if RunFolder(folder).description.is_file():
        yield folder
    elif depth and folder.is_dir():
        for child in sorted(folder.iterdir(), key=lambda path: (len(path.name), path.name)):
            yield from runs_in(child, depth - 1)


def compare(folders: Iterable[Path], *, split: str, data: Path | None = None, **options: Any) -> list[Row]:
    """Evaluate the runs in ``folders``, with the ``options`` of :func:`evaluate`."""
    groups, rows, factor_counts = _grouped(_found(folders)), [], set()
    for name, group in zip(_names(groups), groups, strict=True):
        results = [evaluate(run.folder.path, split=split, data=data, **options) for run in group]
        factor_counts.add(len(results[0].factors))
        rows.append(
            Row(
                name=name,
                world=results[0].world,
                runs=[run.folder.path for run in group],
                seeds=[run.config.seed for run in group],
                values={figure: [getattr(result.metrics, figure) for result in results] for figure in FIGURES},
            )
        )
    if len(factor_counts) > 1:
        logger.warning("The rows predict different numbers of factors, so their figures cannot be compared.")
    elif len({frozenset(_measured_on(run.folder.data(data), split) for run in group) for group in groups}) > 1:
        logger.warning(
            "The rows were measured on different %s images. For a fair comparison, train all on the same data, "
            "with the same seeds or the same split_seed.",
            split,
        )
    if len({row.world for row in rows}) > 1:
        logger.warning("The rows were measured in different worlds. Choose one with --world.")
    return rows


def _found(folders: Iterable[Path]) -> list[_Run]:
    runs: dict[Path, _Run] = {}
    for given in folders:
        if not (paths := list(runs_in(given))):
            raise CocgeError(f"{given} holds no run. Give folders that training wrote with --out.")
        for folder in map(RunFolder, paths):
            runs.setdefault(folder.path.resolve(), _Run(folder, folder.config()))
            if not folder.result.exists():
                logger.warning("%s has not finished, so its best epoch so far is used.", folder.path)
    return list(runs.values())


def _grouped(runs: Sequence[_Run]) -> list[list[_Run]]:
    groups: list[list[_Run]] = []
    for run in runs:
        for group in groups:
            is_repeat = any(
                (other.config.seed, other.config.seed_of_split) == (run.config.seed, run.config.seed_of_split)
                for other in group
            )
            if group[0].series == run.series and group[0].method == run.method and not is_repeat:
                group.append(run)
                break
        else:
            groups.append([run])
    return groups


def _names(groups: Sequence[Sequence[_Run]]) -> list[str]:
    """The model with the settings that tell its rows apart; where those do not suffice, with its folder."""
    methods, names = [group[0].method for group in groups], []
    for method in methods:
        rivals = [other for other in methods if other["model"] == method["model"]]
        differing = [
            f"{key}={_as_typed(value)}"
            for key, value in method.items()
            if any(other[key] != value for other in (methods if key in _CONDITIONS else rivals))
        ]
        is_short = len(differing) <= _SETTINGS_IN_A_NAME and all(len(text) <= 40 for text in differing)
        names.append(" ".join([method["model"], *differing]) if is_short else "")
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else f"{name or first.config.model} ({first.series or first.folder.path})"
        for name, (first, *_) in zip(names, groups, strict=True)
    ]


def _as_typed(value: object) -> str:
    """A list of names as its flag takes it."""
    if isinstance(value, tuple | list) and all(isinstance(item, str) for item in value):
        return ",".join(value)
    return str(value)


def _measured_on(data: Path | Dataset, split: str) -> object:
    if isinstance(data, Path):
        return data.resolve()
    return frozenset(zip(data.split(split).images, data.split(split).labels, strict=True))
