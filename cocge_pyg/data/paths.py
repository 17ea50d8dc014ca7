"""Find the files that a table names, however its author's system wrote them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from cocge_pyg.data.images import IMAGE_SUFFIX, find_images
from cocge_pyg.data.problems import Problem
from cocge_pyg.data.text import clean_name
from cocge_pyg.errors import CocgeError, listing

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio's
_EXTENSION = re.compile(f"{IMAGE_SUFFIX.pattern}$")


class FileFinder:
    """Finds the files of one table.

    Args:
        folder: What the paths are relative to.
        search: For a path that does not exist, take the image anywhere under ``folder`` that has its name or stem.
    """

    def __init__(self, folder: Path, *, search: bool = False) -> None:
        if search and not folder.is_dir():
            raise CocgeError(f"{folder} is not a folder. Give the folder that holds the images with --images.")
        self.folder, self.search = folder, search
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find_all(self, paths: Iterable[str]) -> dict[str, list[str]]:
        """The files that each written path may mean. It is found if there is exactly one."""
        found: dict[str, list[str]] = {}
        claims: dict[str, dict[str, tuple[int, tuple[str, ...]]]] = defaultdict(dict)
        for written in dict.fromkeys(paths):
            exact = self.find(written) if written else None
            parts = _parts(written)
            if exact is None and self.search:
                parts, found[written] = self._by_name(written)
            else:
                found[written] = [exact] if exact else []
            if self.search and len(found[written]) == 1 and len(parts) > 1:
                file = found[written][0]
                claims[file][written] = len(parts) * 99 if exact else _shared_folders(parts, file), tuple(parts[:-1])
        # shirts/1.jpg and hats/1.jpg are two photos, even if only one 1.jpg is there.
        for rivals in claims.values():
            best = max(fit for fit, _ in rivals.values())
            is_tie = len({folders for fit, folders in rivals.values() if fit == best}) > 1
            for written, (fit, _) in rivals.items():
                if (fit < best or is_tie) and self.find(written) is None:
                    found[written] = []
        return found

    def problem(self, where: str, written: str, files: list[str]) -> Problem:
        """Why ``files``, from :meth:`find_all`, do not settle the path."""
        if files:
            finding = f"{written} may be {listing(files, 3)} in {self.folder}"
            return Problem(where, finding, "Write more of its path.", "rows name an image that fits several files")
        if self.search:
            finding, cure = f"there is no file of its own for {written} in {self.folder}", "Add it, or remove the row."
        else:
            finding = f"there is no file {self.folder / written}"
            cure = "Correct the path, or give the images' folder with --images."
        return Problem(where, finding, cure, "rows name an image that is not there")

    def find(self, written: str) -> str | None:
        """The name as the disk has it, also for a path from a system with backslashes, or blind to case or accents."""
        for name in written, written.replace("\\", "/"):
            if os.path.isfile(self.folder / name):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                return Path(name).as_posix()
        found = Path()
        for part in Path(written.replace("\\", "/")).parts:
            matches = [part] if part in ("..", "/") else self._listing(self.folder / found).get(_folded(part), [])
            if len(matches) != 1:
                return None
            found /= matches[0]
        return found.as_posix() if (self.folder / found).is_file() else None

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            self._listings[folder] = defaultdict(list)
            for path in folder.iterdir() if folder.is_dir() else ():
                self._listings[folder][_folded(path.name)].append(path.name)
        return self._listings[folder]

    def _by_name(self, written: str) -> tuple[list[str], list[str]]:
        """The path's parts, and the files of its name that agree with most of its folders."""
        for parts in _readings(written):
            for name in parts[-1], _EXTENSION.sub("", parts[-1]):
                for folders in *(parts[start:-1] for start in range(len(parts))), ["/"]:
                    if files := self._endings.get((*folders, name)):
                        return parts, files
        return [], []

    @cached_property
    def _endings(self) -> dict[tuple[str, ...], list[str]]:
        """The images by every ending of their paths, with and without the extension."""
        endings = defaultdict[tuple[str, ...], list[str]](list)
        for path in find_images(self.folder):
            file = path.relative_to(self.folder).as_posix()
            *folders, name = map(_folded, file.split("/"))
            if (uploaded := re.sub(r"[^-\w.]", "", name.replace(" ", "_"))) != name:  # As a web server renames it.
                endings["/", uploaded].append(file)
            for start in range(len(folders) + 1):
                endings[*folders[start:], name].append(file)
                endings[*folders[start:], name.rpartition(".")[0]].append(file)
        return endings


def plain_path(path: Path) -> str:
    """One spelling for the ways to write a path. A link to a file stays a file of its own."""
    return str(path.parent.resolve() / path.name)


def _readings(written: str) -> Iterator[list[str]]:
    """As a path; as an address, whose query is dropped or holds the path; and without an upload's prefix."""
    address, _, query = written.partition("?")
    for text in written, unquote(address.partition("#")[0]), unquote(query.partition("=")[2].partition("&")[0]):
        if parts := _parts(text):
            yield parts
            yield [*parts[:-1], _UPLOAD_PREFIX.sub("", parts[-1])]


def _parts(text: str) -> list[str]:
    return [_folded(part) for part in re.split(r"[\\/]", text) if part not in ("", ".")]


def _shared_folders(parts: list[str], file: str) -> int:
    pairs = zip(parts[-2::-1], _parts(file)[-2::-1], strict=False)
    return next((count for count, (a, b) in enumerate([*pairs, (0, 1)]) if a != b))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", clean_name(name).casefold())
