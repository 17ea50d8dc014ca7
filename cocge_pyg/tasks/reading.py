"""From data and settings to three splits, with everything that the user should hear about them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from cocge_pyg.config.settings import Config
from cocge_pyg.data.benchmark import examine_benchmark
from cocge_pyg.data.copies import copies_across_splits, copies_with_other_labels
from cocge_pyg.data.dataset import FACTORS, SPLITS, Dataset, Split
from cocge_pyg.data.earlier_split import match_images, recorded_photos, splits_by_image
from cocge_pyg.data.feature_files import with_features_from
from cocge_pyg.data.folders import DOUBT, tables_in
from cocge_pyg.data.label_tables import wanted_columns
from cocge_pyg.data.labels import Labels
from cocge_pyg.data.photos import copy_keys
from cocge_pyg.data.problems import Problem, describe_left_out, refuse, unreadable_images, warn
from cocge_pyg.data.sources import DataSource, is_benchmark, read_labels, require_plain
from cocge_pyg.data.splitting import HELD_OUT_SHARE
from cocge_pyg.errors import CocgeError, listing
from cocge_pyg.store.folder import RunFolder


@dataclass(frozen=True)
class Reading:
    """``dataset`` is the split of the rows that can be used, if there are any. ``problems`` forbid training."""

    dataset: Dataset | None
    factors: tuple[str, ...] = FACTORS
    problems: Sequence[Problem] = ()
    warnings: list[str] = field(default_factory=list)


def open_dataset(
    data: DataSource, config: Config, *, resumed: RunFolder | None = None, new_names: bool = False
) -> Dataset:
    """Read and split the data. A problem is an error, and warnings are logged.

    Args:
        resumed: The run that is to go on. If the labels are still its own, so is the split, whichever rules dealt it.
        new_names: Allow labels that no training image has.
    """
    reading = read_data(data, config, resumed=resumed, new_names=new_names)
    refuse(reading.problems)
    warn(reading.warnings)
    assert reading.dataset is not None
    dataset = reading.dataset.with_vocabulary(config.vocabulary)
    if config.features is None and dataset.input != "features":
        return dataset
    (column, *_), _ = wanted_columns(config.columns, config.label_form())
    tables = tables_in(dataset.source, "labels") if dataset.source.is_dir() else []
    return with_features_from(dataset, Path(config.features or (*tables, dataset.source)[0]), column)


def read_data(
    data: DataSource, config: Config, *, resumed: RunFolder | None = None, new_names: bool = False
) -> Reading:
    """As :func:`open_dataset`, but the problems and warnings are returned."""
    if isinstance(data, Dataset):
        return Reading(data, data.factors)
    if isinstance(data, str | Path) and is_benchmark(data):
        return _read_benchmark(Path(data), config, new_names)
    stored = resumed.own_labels() if resumed and resumed.has_progress and resumed.description.exists() else None
    labels = read_labels(data, config.columns, config.images, config.label_form())
    if config.skip_bad_rows:
        labels = (labels if config.features else labels.decoded()).without_bad_rows()
    if stored is not None and _is_split_of(stored, labels, config):
        same = labels.split(config.seed_of_split, splits_by_image(stored), stored.dealt)
        return Reading(same, labels.factors, [problem for problem in labels.problems if problem.cause != DOUBT])
    return _split(labels, config, new_names)


def copy_warnings(dataset: Dataset) -> list[str]:
    """About photos that are in two splits, or have two labels."""
    labels = {image: pair for image, (pair, _) in dataset.rows().items()}
    photos = recorded_photos(dataset, list(labels))
    images, keys = {name: dataset.split(name).images for name in SPLITS}, copy_keys(photos)
    # Shades of one product may look nearly alike, and rightly differ in their labels.
    exact = {image: photo.look.hex() or photo.digest for image, photo in zip(labels, photos, strict=True)}
    return copies_across_splits(images, dict(zip(labels, keys, strict=True))) + copies_with_other_labels(labels, exact)


def _read_benchmark(path: Path, config: Config, new_names: bool) -> Reading:
    require_plain(path, config.label_form())
    if config.split_from is not None:
        raise CocgeError(f"{path} is a benchmark, whose split is fixed. Leave out --split-from.")
    images = None if config.images is None else Path(config.images).expanduser()
    dataset, problems, warnings = examine_benchmark(path, images, new_names)
    if config.skip_bad_rows and not config.features and dataset.image_folder.is_dir():
        names = list(splits_by_image(dataset))
        unreadable = unreadable_images(names, list(map(dataset.locate, names)))
        warnings += describe_left_out(unreadable)
        left_out = tuple(f"{problem.where}: {problem.finding}" for problem in unreadable)
        dataset = replace(_without(dataset, {problem.image for problem in unreadable}), left_out=left_out)
    return Reading(dataset, dataset.factors, problems, warnings)


def _without(dataset: Dataset, images: set[str | None]) -> Dataset:
    def rest(split: Split) -> Split:
        rows = [row for row, image in enumerate(split.images) if image not in images]
        return Split(tuple(split.images[row] for row in rows), tuple(split.labels[row] for row in rows), split.pairs)

    return dataset.mapped(rest)


def _is_split_of(stored: Dataset, labels: Labels, config: Config) -> bool:
    """Whether the labels are the ``stored`` ones, and no group has been added that spans its splits."""
    rows, splits = stored.rows(), splits_by_image(stored)
    groups = {entry.image: entry.group for entry in labels.entries}
    # Before version 3, a stored split lacks the held-out rows that have a gap.
    given = {entry.image: entry.pair for entry in labels.entries if entry.image in rows or all(entry.pair)}
    return (
        given == {image: pair for image, (pair, _) in rows.items()}
        and (config.split_from is not None or not _overruled(labels, splits))
        and not _spanning(groups, splits)
    )


def _overruled(labels: Labels, splits: Mapping[str, str]) -> list[str]:
    """The rows that give another split than ``splits``, which may have dealt validation from their training rows."""
    deals_validation = "val" in labels.dealt
    return [
        f"{entry.image} ({splits[entry.image]}, not {entry.split})"
        for entry in labels.entries
        if entry.split not in ("", splits.get(entry.image, entry.split))
        and not (deals_validation and (entry.split, splits[entry.image]) == ("train", "val"))
    ]


def _spanning(units: Mapping[str, str], splits: Mapping[str, str]) -> list[str]:
    """The images of ``splits`` whose unit lies in more than one."""
    places = defaultdict(set)
    for image, split in splits.items():
        places[units[image]].add(split)
    return [image for image in splits if units[image] and len(places[units[image]]) > 1]


def _split(labels: Labels, config: Config, new_names: bool) -> Reading:
    earlier = _earlier(config.split_from) if config.split_from and labels.entries else None
    kept, warnings = _kept_splits(labels, earlier, str(config.split_from)) if earlier else ({}, [])
    for check in (Labels.with_known_splits, partial(Labels.with_trained_names, vocabulary=config.vocabulary))[
        : 1 if new_names else 2
    ]:
        labels = check(labels, kept)
        labels = labels.without_bad_rows() if config.skip_bad_rows else labels
    if not labels.entries:
        return Reading(None, labels.factors, labels.problems)
    dataset = labels.split(config.seed_of_split, kept, earlier.dealt if earlier else SPLITS)
    warnings += describe_left_out(labels.left_out) + labels.near_names() + labels.misread_cells()
    if gaps := dataset.left_out[len(labels.left_out) :]:
        places = listing((gap.rpartition(": ")[0] for gap in gaps), 3)
        warnings.append(f"{len(gaps):,} held-out rows have a gap, so they cannot be judged: {places}.")
    warnings += copy_warnings(dataset)
    if not kept and any(entry.group for entry in labels.entries):
        warnings += _share_warnings(dataset)
    return Reading(
        dataset,
        labels.factors,
        [*labels.problems, *([] if new_names or config.vocabulary else labels.lone_names())],
        warnings,
    )


def _earlier(run: str) -> Dataset:
    if (earlier := RunFolder(Path(run).expanduser()).own_labels()) is None:
        raise CocgeError(f"{run} was trained on a benchmark, and has no split of its own. Give another --split-from.")
    return earlier


def _kept_splits(labels: Labels, earlier: Dataset, run: str) -> tuple[dict[str, str], list[str]]:
    """The split that ``run`` gave to each image that it had, and warnings."""
    splits, matches = splits_by_image(earlier), match_images(earlier, labels)
    if not matches:
        raise CocgeError(
            f"{labels.source} has none of the photos of {run}, such as {listing(splits, 2)}. "
            "List the earlier photos together with the new ones, or leave out --split-from."
        )
    kept, warnings = {image: splits[old] for image, old in matches.items()}, []
    if gone := sorted(splits.keys() - set(matches.values())):
        warnings.append(
            f"{len(gone):,} of the {len(splits):,} photos of {run} are not in these labels: {listing(gone, 3)}. "
            "Add them again if the two runs' figures are to be compared."
        )
    units = {entry.image: unit for entry, unit in zip(labels.entries, labels.units(), strict=True)}
    if spanning := _spanning(units, kept):
        kept = {image: kept[image] for image in kept.keys() - spanning}
        warnings.append(
            f"{run} parted {len(spanning):,} photos from their group or their copies, so they are dealt anew: "
            f"{listing(spanning, 3)}. Train that run again if the two runs' figures are to be compared."
        )
    if overruled := _overruled(labels, kept):
        warnings.append(f"The split of {run} overrules the table's for {len(overruled):,}: {listing(overruled, 3)}.")
    return kept, warnings


def _share_warnings(dataset: Dataset) -> list[str]:
    """Groups can be too few or too entangled for the usual shares."""
    total = len(dataset.train) + sum(len(dataset.split(name)) for name in dataset.dealt)
    shares = {name: len(dataset.split(name)) / total for name in dataset.dealt}
    if all(0.5 <= share / HELD_OUT_SHARE <= 1.5 for share in shares.values()):
        return []
    found = " and ".join(f"{name} {share:.0%}" for name, share in shares.items())
    return [
        f"With each group kept together, train has {len(dataset.train) / total:.0%} of the dealt images, {found}, "
        f"where about {HELD_OUT_SHARE:.0%} is the aim for a held-out split. Use smaller groups, or give a split."
    ]
