"""Rows of features on disk, by key: shards that are only ever added, and an index that can be made again from them."""

import logging
import sqlite3
import uuid
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.utils.storage import pack, unpack, write_atomically

logger = logging.getLogger(__name__)

_KIND, _VERSION = "cocge features", 2
_KEYS_AT_ONCE = 500
_SCHEMA = """
CREATE TABLE IF NOT EXISTS shards (name PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS places (key PRIMARY KEY, name, start, checksum) WITHOUT ROWID;
"""


class Shards:
    """The rows of one encoder. Trouble with the disk is never an error: a row is then not found, or not kept."""

    def __init__(self, root: Path, fingerprint: str, width: int) -> None:
        self.folder, self._width = root / f"features-v{_VERSION}" / fingerprint, width
        self._file: Path | None = self.folder / "places.sqlite"
        self._index: sqlite3.Connection | None = None

    def close(self) -> None:
        if self._index is not None:
            self._index.close()
            self._index = None

    def find(self, keys: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
        """The key and the row of each that is stored and whole. Only those rows are read."""
        missing = set(keys)
        for is_last_try in False, True:
            for key, row in self._read(self._places(list(missing))):
                missing.discard(key)
                yield key, row
            if is_last_try or not missing or not self._index_new_shards():
                return

    def add(self, keys: Sequence[str], features: Tensor) -> None:
        """Keep ``features [N, width]`` as a new shard."""
        checksums = [_checksum(key, row.tobytes()) for key, row in zip(keys, features.numpy(), strict=True)]
        record = {"images": list(keys), "checksums": checksums}
        shard = self.folder / f"{uuid.uuid4().hex}.safetensors"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(shard, pack({"features": features}, record, kind=_KIND, version=_VERSION))
        except (OSError, CocgeError) as error:
            cause = getattr(error.__cause__ or error, "strerror", None) or reason(error)
            message = f"The feature cache %s cannot be written ({cause}), so new features are not kept."
            _warn_once(self.folder, f"{message} Set COCGE_CACHE to a folder with room that you may write to.")
        else:
            self._index_shard(shard)

    def _places(self, keys: list[str]) -> list[Any]:
        parts = (keys[at : at + _KEYS_AT_ONCE] for at in range(0, len(keys), _KEYS_AT_ONCE))
        query = "SELECT name, start, key, checksum FROM places WHERE key IN ({})"
        return sorted(place for part in parts for place in self._ask(query.format(",".join("?" * len(part))), part))

    def _read(self, places: list[Any]) -> Iterator[tuple[str, np.ndarray]]:
        for name, rows in groupby(places, key=lambda place: place[0]):
            shard = self.folder / Path(name).name
            found = []
            try:
                with shard.open("rb", buffering=0) as file:
                    for *_, start, key, checksum in rows:
                        file.seek(start)
                        found.append((key, file.read(4 * self._width), checksum))
            except OSError:
                continue
            if all(_checksum(key, row) == checksum for key, row, checksum in found):
                yield from ((key, np.frombuffer(row, "<f4")) for key, row, _ in found)
            else:
                self._discard(shard)

    def _index_new_shards(self) -> bool:
        """Whether there were any: copied in, or left by a killed run."""
        index, new = self._file, []
        known = set(self._ask("SELECT name FROM shards"))
        with suppress(OSError):
            new = [path for path in self.folder.glob("*.safetensors") if (path.name,) not in known]
        for shard in new:
            self._index_shard(shard)
        # If the index has just moved into memory, it lacks the shards that the file knew.
        return (index != self._file and self._index_new_shards()) or bool(new)

    def _index_shard(self, shard: Path) -> None:
        try:
            content = shard.read_bytes()
            tensors, record = unpack(content, source=shard, kind=_KIND, version=_VERSION)
            keys, features = record["images"], tensors["features"]
            if len(tensors) != 1 or features.shape != (len(keys), self._width) or features.dtype != torch.float32:
                raise ValueError
            checksums = [_checksum(key, row.tobytes()) for key, row in zip(keys, features.numpy(), strict=True)]
            if checksums != record["checksums"]:
                raise ValueError
        except OSError:
            return
        except (ValueError, KeyError, TypeError, AttributeError):
            self._discard(shard)
            return
        first = len(content) - features.nbytes
        places = [(key, shard.name, first + 4 * self._width * row, checksums[row]) for row, key in enumerate(keys)]
        self._ask("INSERT OR REPLACE INTO places VALUES (?, ?, ?, ?)", places, many=True)
        self._ask("INSERT OR IGNORE INTO shards VALUES (?)", (shard.name,))

    def _ask(self, query: str, values: Sequence[Any] = (), *, many: bool = False) -> list[Any]:
        """An index that cannot be read or written gives way to an empty one in memory."""
        try:
            if self._index is None:
                if self._file is not None:
                    self.folder.mkdir(parents=True, exist_ok=True)
                self._index = sqlite3.connect(self._file or ":memory:", timeout=20)
                self._index.executescript(_SCHEMA)
            with self._index:
                return (self._index.executemany if many else self._index.execute)(query, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            if self._file is None:
                raise
            self.close()
            if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                with suppress(OSError):
                    self._file.unlink()
            self._file = None
            return self._ask(query, values, many=many)

    def _discard(self, shard: Path) -> None:
        _warn_once(shard, "%s is damaged; its features will be extracted again.")
        with suppress(OSError):
            shard.unlink()


@cache
def _warn_once(path: Path, message: str) -> None:
    """Once for the process, since a run opens the cache anew for each split."""
    logger.warning(message, path)


def _checksum(key: str, row: bytes) -> int:
    """It covers the key too, so that a wrong index cannot serve another image's row."""
    return zlib.crc32(row, zlib.crc32(key.encode()))
