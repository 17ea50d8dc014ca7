"""What a folder holds: a table, Hugging Face's imagefolder, or folders that are named by their labels."""

from collections.abc import Sequence
from pathlib import Path

from cocge_pyg.data.columns import Row
from cocge_pyg.data.dataset import FACTORS, SPLITS
from cocge_pyg.data.images import find_images
from cocge_pyg.data.labels import Entry, Labels, split_name
from cocge_pyg.data.problems import Problem
from cocge_pyg.data.tables import TABLE_SUFFIXES, Table, read_columns
from cocge_pyg.errors import CocgeError, listing

_OTHER_DATA_SUFFIXES = (".xls", ".ods", ".t7", ".pkl", ".arrow", ".mat")
_CONTAINERS = {"images", "imgs", "img", "photos", "pictures", "data", "dataset", "masks", "annotations", "labels"}


class NotLabelFoldersError(CocgeError):
    """A folder's subfolders could be read as labels, but something says that they are none."""


def tables_in(folder: Path, name: str) -> list[Path]:
    """The folder's one table called ``name`` or ``metadata``; or else those that its subfolders call ``metadata``."""
    for stem in name, "metadata":
        if found := _named(folder, stem):
            if found[0].name != f"{name}.csv" and len(found) > 1:
                raise CocgeError(f"{folder} holds {listing(path.name for path in found)}. Give the one to read.")
            return found[:1]
    for depth in "*", "*/*":
        parts = sorted({path.parent for path in folder.glob(f"{depth}/metadata.*") if _named(path.parent, "metadata")})
        if parts := [part for part in parts if not any(name[0] == "." for name in part.relative_to(folder).parts)]:
            return [table for part in parts for table in tables_in(part, "metadata")]
    return []


def _named(folder: Path, stem: str) -> list[Path]:
    # A metadata.json describes a data set more often than it lists its images.
    paths = (folder / f"{stem}{suffix}" for suffix in TABLE_SUFFIXES)
    return [path for path in paths if path.is_file() and path.name != "metadata.json"]


def read_tables(
    root: Path, tables: Sequence[Path], wanted: Sequence[str], needed: int, *, prose: bool = False, gaps: bool = False
) -> Table:
    """The rows of all tables, with their images relative to ``root``. A table in ``train/`` or the like has that split.

    The image is the first of the ``wanted`` columns, and the split the last but one.
    """
    rows, problems = list[Row](), list[Problem]()
    for table in tables:
        found, others = read_columns(table, wanted, needed, prose=prose, gaps=gaps)
        place = table.parent.relative_to(root)
        split = next((part for part in place.parts if split_name(part) in SPLITS), "")
        for _, cells in found if place.parts else ():
            cells[0], cells[-2] = cells[0] and (place / cells[0]).as_posix(), cells[-2] or split
        rows += found
        problems += others
    return rows, problems


def read_label_folders(root: Path, columns: Sequence[str] = ()) -> Labels:
    """From ``state_object/`` or ``state/object/`` folders, which may lie inside ``train/``, ``val/`` and ``test/``."""
    entries, problems, paths = [], [], list(find_images(root))
    tops = {split_name(path.relative_to(root).parts[0]) for path in paths}
    has_splits = "train" in tops and tops <= set(SPLITS)
    for path in paths:
        folders = list(path.parent.relative_to(root).parts)
        split = folders.pop(0) if has_splits else ""
        names = folders[0].split("_") if len(folders) == 1 else folders
        if len(names) == 2:
            entries.append(Entry(str(path), path.relative_to(root).as_posix(), (names[0], names[1]), split))
        else:
            cure = (
                "Put images in folders named state_object, with one underscore, or state/object; "
                "or list them in a table."
            )
            problems.append(Problem(str(path), "its path does not give two labels", cure, "images have no labels"))
    factors = (columns[1], columns[2]) if len(columns) >= 3 else FACTORS
    return Labels(root, root, entries, factors, problems).checked()


def read_evident_label_folders(root: Path, columns: Sequence[str] = ()) -> Labels:
    """As :func:`read_label_folders`, unless the folder shows signs of being something else."""
    suffixes = (*TABLE_SUFFIXES, *_OTHER_DATA_SUFFIXES)
    files = (path.name for path in sorted(root.iterdir()) if path.suffix.lower() in suffixes and path.is_file())
    if tables := [name for name in files if not name.startswith((".", "~$")) and not name.endswith("_featurers.t7")]:
        raise NotLabelFoldersError(
            f"{root} holds {listing(tables)}, so its folders' names are not taken for labels. "
            "Give the table itself; or, if the folders' names are the labels, move such files out of it."
        )
    labels = read_label_folders(root, columns)
    pairs = {entry.pair for entry in labels.entries}
    for side, factor in enumerate(labels.factors):
        names = sorted({pair[side] for pair in pairs})
        splits = [name for name in names if split_name(name) in SPLITS]
        if odd := [name for name in names if name.lower() in _CONTAINERS and side == 0] + splits * (len(splits) > 1):
            raise NotLabelFoldersError(
                f"{root}: read as label folders, it would have the {factor} {listing(map(repr, odd))}. Give the folder "
                "that holds the state_object or state/object folders themselves, or list the images in a table."
            )
    if len(pairs) > 2 and all(len({pair[side] for pair in pairs}) == len(pairs) for side in range(2)):
        raise NotLabelFoldersError(
            f"{root}: no two folders share a label ({listing(map(' '.join, sorted(pairs)), 3)}), so they look like "
            "plain classes. Give images that have two labels each, which recur in other combinations."
        )
    return labels
