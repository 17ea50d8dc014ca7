"""Find the files that a table names, however its author's system wrote them."""

import os
import unicodedata
from collections import defaultdict
from pathlib import Path

from cocge_pyg.data.text import clean_name


class FileFinder:
    """Remembers folders' listings, so make a new one for each table."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._listings: dict[Path, dict[str, list[str]]] = {}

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


def plain_path(path: Path) -> str:
    """One spelling for the ways to write a path. A link to a file stays a file of its own."""
    return str(path.parent.resolve() / path.name)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", clean_name(name).casefold())
