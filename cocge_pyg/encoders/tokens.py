"""The frozen blocks' tokens, extracted once into files that are addressed by content and read as memory maps."""

import json
import logging
import shutil
import uuid
import zlib
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor
from tqdm import tqdm

from cocge_pyg.data.digests import file_digests
from cocge_pyg.data.images import check_images
from cocge_pyg.encoders._shards import Shards
from cocge_pyg.encoders.blocks import LastBlocks, Tokens
from cocge_pyg.encoders.features import extract_features
from cocge_pyg.errors import CocgeError, listing
from cocge_pyg.utils.distributed import ALONE, Team
from cocge_pyg.utils.progress import shown_progress
from cocge_pyg.utils.storage import cache_root, check_format, pack, write_atomically

logger = logging.getLogger(__name__)

_KIND, _VERSION = "cocge tokens", 1
_SHARD_SIZE = 256
_CURE = "Set COCGE_CACHE to a folder with room that you may write to, or lower image_size."


class StoredTokens:
    """Some images' tokens. Only the rows that are asked for are read."""

    def __init__(self, places: Sequence[tuple[Any, int]]) -> None:
        self._places = places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, rows: Sequence[int]) -> Tokens:
        places = [self._places[row] for row in rows]
        return Tokens(*(torch.stack([shard.get_slice(name)[at] for shard, at in places]) for name in Tokens._fields))


class TokenCache:
    """Shards are only added, so an interrupted extraction goes on where it stopped."""

    def __init__(self, blocks: LastBlocks) -> None:
        self.blocks = blocks
        self.folder = cache_root() / f"tokens-v{_VERSION}" / blocks.fingerprint()
        self._places: dict[str, tuple[Any, int]] = {}

    def get(self, paths: Sequence[Path], *, progress: bool = False, team: Team = ALONE) -> StoredTokens:
        """Extract what the cache lacks. A team shares the work as far as it shares a disk."""
        keys = file_digests(paths)
        wanted = dict(zip(keys, paths, strict=True))
        if lacking := self._lacking(wanted):
            self._announce(len(lacking))
        self._extract([wanted[key] for key in team.share(list(wanted)) if key not in self._places], progress)
        team.stack(torch.zeros(()))  # Wait for the others' shards.
        self._extract([wanted[key] for key in self._lacking(wanted)], progress)
        if changed := [wanted[key] for key in self._lacking(wanted)]:
            raise CocgeError(f"These images changed while they were read: {listing(changed)}. Run the command again.")
        return StoredTokens([self._places[key] for key in keys])

    def _announce(self, images: int) -> None:
        size = images * self.blocks.bytes_an_image
        need = f"The tokens of {images:,} images take {tqdm.format_sizeof(size, 'B')} in {self.folder}"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            free = shutil.disk_usage(self.folder).free
        except OSError as error:
            raise CocgeError(f"{need}, which cannot be made ({error.strerror}). {_CURE}") from error
        if size > free:
            raise CocgeError(f"{need}, where {tqdm.format_sizeof(free, 'B')} are free. {_CURE}")
        logger.info("%s. You may delete that folder at any time between runs.", need)

    def _extract(self, paths: Sequence[Path], progress: bool) -> None:
        if not paths:
            return
        check_images(paths)
        backbone = self.blocks.backbone
        with (
            shown_progress("tokens", len(paths), "image", bar=progress) as advance,
            closing(Shards(cache_root(), backbone.fingerprint(), backbone.width)) as feature_cache,
        ):
            for start in range(0, len(paths), _SHARD_SIZE):
                digests: dict[int, str] = {}
                with self.blocks.listening() as heard:
                    part = paths[start : start + _SHARD_SIZE]
                    features = extract_features(backbone, part, on_batch=advance, digests=digests)
                keys = [digests[at] for at in range(len(part))]
                feature_cache.add(keys, features)  # They come for free, and the head trains on them first.
                self._add(keys, self.blocks.cut(torch.cat(heard).half().cpu(), features))

    def _add(self, keys: list[str], rows: Tokens) -> None:
        if not rows.tokens.isfinite().all():
            raise CocgeError(f"The tokens of {self.blocks.backbone.name} overflow float16. Use --finetune instead.")
        record = {"images": keys, "checksum": _checksum(keys, rows)}
        content = pack(rows._asdict(), record, kind=_KIND, version=_VERSION)
        write_atomically(self.folder / f"{uuid.uuid4().hex}.safetensors", content)

    def _lacking(self, wanted: Collection[str]) -> list[str]:
        lacking = set(wanted) - self._places.keys()
        for path in sorted(self.folder.glob("*.safetensors")) if lacking else ():
            try:
                places = _places_in(path, lacking)
            except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError):
                logger.warning("%s is damaged; its tokens will be extracted again.", path)
                with suppress(OSError):
                    path.unlink()
                continue
            self._places |= places
            lacking -= places.keys()
        return [key for key in wanted if key in lacking]


def _places_in(path: Path, wanted: set[str]) -> dict[str, tuple[Any, int]]:
    """The shard is read through and checked only if it has one of the ``wanted`` images."""
    shard: Any = safetensors.safe_open(path, "pt")
    record = json.loads(shard.metadata()["cocge"])
    check_format(record, source=path, kind=_KIND, version=_VERSION)
    if wanted.isdisjoint(keys := record["images"]):
        return {}
    if _checksum(keys, [shard.get_tensor(name) for name in Tokens._fields]) != record["checksum"]:
        raise ValueError
    return {key: (shard, row) for row, key in enumerate(keys)}


def _checksum(keys: Sequence[str], tensors: Sequence[Tensor]) -> int:
    checksum = zlib.crc32("".join(keys).encode())
    for tensor in tensors:
        checksum = zlib.crc32(tensor.contiguous().numpy().data, checksum)
    return checksum
