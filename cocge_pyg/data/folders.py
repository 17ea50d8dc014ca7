"""What a folder holds: a table, Hugging Face's imagefolder or shards, or folders that are named by their labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from cocge_pyg.core.space import Pair
from cocge_pyg.data.cells import LabelForm
from cocge_pyg.data.given_splits import split_of_place
from cocge_pyg.data.images import find_images
from cocge_pyg.data.labels import Entry, Labels
from cocge_pyg.data.problems import Problem
from cocge_pyg.data.tables import TABLE_SUFFIXES
from cocge_pyg.errors import CocgeError, counted, listing

DOUBT = "doubts about the folders"

_DATA_SUFFIXES = (*TABLE_SUFFIXES, ".xls", ".ods", ".t7", ".pkl", ".arrow", ".mat")
_CONTAINERS = {"images", "imgs", "img", "photos", "pictures", "data", "dataset", "masks", "annotations", "labels"}
_UNLABELLED = re.compile(r"(?i)(.*/)?[\W_]*(un|no|not)[\W_]*(label+|tag+|class|classifi|sort|annotat)(s|ed)?")
_FIELD = re.compile(r"(\{[^{}]*\}|\*)")


def tables_in(folder: Path, name: str) -> list[Path]:
    """The folder's one table called ``name`` or ``metadata``; or else its subfolders' ``metadata``, or its shards."""
    for stem in name, "metadata":
        if found := _named(folder, stem):
            if found[0].name != f"{name}.csv" and len(found) > 1:
                raise CocgeError(f"{folder} holds {listing(path.name for path in found)}. Give the one to read.")
            return found[:1]
    for depth in "*", "*/*":
        parts = sorted({path.parent for path in folder.glob(f"{depth}/metadata.*") if _named(path.parent, "metadata")})
        if parts := [part for part in parts if not any(name[0] == "." for name in part.relative_to(folder).parts)]:
            return [table for part in parts for table in tables_in(part, "metadata")]
    return sorted(path for depth in ("", "data/") for path in folder.glob(f"{depth}*-?????-of-?????*.parquet"))


def _named(folder: Path, stem: str) -> list[Path]:
    # A metadata.json describes a data set more often than it lists its images.
    paths = (folder / f"{stem}{suffix}" for suffix in TABLE_SUFFIXES)
    return [path for path in paths if path.is_file() and path.name != "metadata.json"]


def read_label_folders(root: Path, factors: Sequence[str], form: LabelForm) -> Labels:
    """By the form's ``layout``. Without one, whatever two names and a split do not explain is a problem."""
    images: dict[str, list[Path]] = defaultdict(list)
    for path in find_images(root):
        images["/".join(path.parent.relative_to(root).parts)].append(path)
    read = _by_layout(images, form.layout, factors) if form.layout else _evident(images)
    pairs = {folder: tuple(cells[:-2]) for folder, cells in read.items()}
    names, has_splits = {name for pair in pairs.values() for name in pair}, any(cells[-2] for cells in read.values())
    entries, problems = [], [] if form.layout else list(_doubts(root, pairs, factors, form.known))
    for folder, paths in images.items():
        if folder in read:
            *pair, split, group = read[folder]
            entries += [Entry(str(p), p.relative_to(root).as_posix(), tuple(pair), split, group) for p in paths]
        else:
            is_aside = has_splits and "/" not in folder and names.isdisjoint(_parts(folder))
            finding = f"its path does not give {len(factors)} labels for its {counted(len(paths), 'images')}"
            cure = "Name folders state_object or state/object, say with --layout how they are named, or give a table."
            is_harmless = bool(read and (is_aside or _UNLABELLED.fullmatch(folder)))
            problems.append(
                Problem(str(root / folder), finding, cure, "folders have no labels", is_harmless=is_harmless)
            )
    return Labels(root, root, entries, tuple(factors), problems, form=form).checked()


def _parts(folder: str) -> list[str]:
    """Cut at its strongest joint: a slash, or else its longest run of underscores."""
    return folder.split("/" if "/" in folder else max(re.findall("_+", folder), default="_"))


def _evident(folders: Collection[str]) -> dict[str, list[str]]:
    """The two names, the split and the group of each folder that has them."""
    has_splits, read = any(split_of_place(f.partition("/")[0]) == "train" for f in folders if "/" in f), {}
    for folder in folders:
        top, _, rest = folder.partition("/") if has_splits else ("", "", folder)
        is_placed = bool(split := split_of_place(top)) == has_splits and not _UNLABELLED.fullmatch(folder)
        if is_placed and len(names := _parts(rest)) == 2 and all(names):
            read[folder] = [*names, split, ""]
    return read


def _by_layout(folders: Collection[str], layout: str, factors: Sequence[str]) -> dict[str, list[str]]:
    """As :func:`_evident`. A folder that fits the layout in two ways does not fit."""
    pieces, wanted = _FIELD.split(layout.strip("/")), [f"{{{name}}}" for name in (*factors, "split", "group")]
    fields = [piece for piece in pieces[1::2] if piece != "*"]
    if not set(wanted[:-2]) <= set(fields) <= set(wanted) or len(set(fields)) < len(fields):
        raise CocgeError(
            f"The layout is {layout!r}. Write each of {listing(wanted[:-2])} once, and perhaps {{split}}, {{group}} or "
            "* for anything. Other names of the labels need --factors."
        )
    pattern = "".join("[^/]+" if p == "*" else "([^/]+)" if p in fields else re.escape(p) for p in pieces)
    fits = ((f, re.fullmatch(pattern, f), re.fullmatch(pattern.replace("/]+", "/]+?"), f)) for f in folders)
    return {
        folder: [dict(zip(fields, one.groups(), strict=True)).get(name, "") for name in wanted]
        for folder, one, other in fits
        if one and other and one.groups() == other.groups()
    }


def _not_a_grid(pairs: Collection[Pair]) -> list[Pair]:
    """The pairs that share no name with another; all of them unless names of both factors recur."""
    counts = [Counter(names) for names in zip(*pairs, strict=True)]
    is_crossed = all(max(side.values()) > 1 for side in counts)
    return [pair for pair in sorted(pairs) if not is_crossed or counts[0][pair[0]] == counts[1][pair[1]] == 1]


def _doubts(root: Path, pairs: Mapping[str, Pair], factors: Sequence[str], known: Collection[str]) -> Iterator[Problem]:
    """Two names explain a tree of folders if they form a grid, and nothing else would explain it as well."""
    if not pairs:
        return
    sides, (first, second) = [sorted(set(names)) for names in zip(*pairs.values(), strict=True)], factors
    files = (path.name for path in sorted(root.iterdir()) if path.suffix.lower() in _DATA_SUFFIXES and path.is_file())
    tables = [name for name in files if not name.startswith((".", "~$")) and not name.endswith("_featurers.t7")]
    reasons = [f"it holds {listing(tables)}, which may have the labels"] * bool(tables)
    if odd := [pair for pair in _not_a_grid(set(pairs.values())) if not all(n.casefold() in known for n in pair)]:
        reasons.append(f"the names of {listing(map(' '.join, odd), 3)} do not recur in other combinations")
    for side, names in enumerate(sides):
        splits, inner = list(filter(split_of_place, names)), [tuple(_parts(name)) for name in names]
        if places := [name for name in names if name.lower() in _CONTAINERS and not side] + splits * (len(splits) > 1):
            reasons.append(f"{listing(map(repr, places))} would be a label")
        elif all(len(parts) == 2 for parts in inner) and not _not_a_grid(inner):
            reasons.append(f"each {factors[side]} looks like two labels itself")
    if reasons:
        folder, (one, other) = next(iter(pairs.items()))
        split, _, joint = folder.removesuffix(other).rpartition(one)
        layout = f"{'{split}/' * ('/' in split)}{{{first}}}{joint}{{{second}}}"
        shown = (f"the {factor} {listing(map(repr, names))}" for factor, names in zip(factors, sides, strict=True))
        cure = f"If that is right, add --layout '{layout}'. Otherwise give another layout, or the table itself."
        finding = f"its folders would give {' and '.join(shown)}, but {', and '.join(reasons)}"
        yield Problem(str(root), finding, cure, DOUBT, skippable=False)
