"""Atomic, versioned files: safetensors for tensors, with JSON for everything else."""

import errno
import hashlib
import json
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from cocge_pyg import __version__
from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.utils.file_kinds import wrong_kind

Record = dict[str, Any]

_LIBRARIES = {"numpy", "pandas", "pydantic", "timm", "torch", "torch_geometric", "torchvision", "transformers", "yaml"}


class FileInUseError(CocgeError):
    """Another program holds the file open, which on Windows keeps it from being replaced."""


def cache_root() -> Path:
    """``$COCGE_CACHE``, or ``cocge`` in the user's cache folder."""
    if chosen := os.environ.get("COCGE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cocge"


def write_atomically(path: Path, content: bytes) -> None:
    """Replace ``path`` whole or not at all, whatever happens to the process or the disk."""
    partial, written = path.with_name(f".{path.name}.partial"), False
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        written = True
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        problem = f"{path}: cannot write ({error.strerror or reason(error)})."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise CocgeError(f"{problem} Free some space or choose another folder.") from error
        if path.is_dir():
            raise CocgeError(f"{problem} It is a folder, so give a file's name.") from error
        if written and isinstance(error, PermissionError):
            raise FileInUseError(f"{problem} Close the program that has it open, such as Excel.") from error
        raise CocgeError(f"{problem} Choose a folder that exists and that you may write to.") from error


def _header(kind: str, version: int) -> Record:
    return {"format": kind, "version": version, "written_by": __version__}


@contextmanager
def restoring(path: Path) -> Iterator[None]:
    """Name the file in any error that comes of using its content. An error in a user's own class passes as it is."""
    try:
        yield
    except CocgeError as error:
        raise CocgeError(f"{path}: {error}") from error
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        if _comes_from_users_code(error):
            error.add_note(f"This happened in code outside cocge_pyg, while {path} was being loaded.")
            raise
        raise CocgeError(f"{path}: its parts do not fit together ({reason(error)}). Restore it from a copy.") from error


def _comes_from_users_code(error: BaseException) -> bool:
    """Whether this package had called something that is neither its own nor a library that it builds on."""
    known = {"cocge_pyg", *_LIBRARIES, *sys.stdlib_module_names}
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][1:]  # The first is that of restoring.
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames]
    return any(caller == "cocge_pyg" and called not in known for caller, called in pairwise(packages))


def pack(tensors: Mapping[str, Tensor], record: Record, *, kind: str, version: int) -> bytes:
    """Serialise tensors and a JSON record as one safetensors file."""
    header = json.dumps(_header(kind, version) | record, allow_nan=False)
    return safetensors.torch.save(
        {name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()},
        metadata={"cocge": header},
    )


def unpack(content: bytes, *, source: Path, kind: str, version: int) -> tuple[dict[str, Tensor], Record]:
    """The inverse of :func:`pack`. ``source`` is named in errors."""
    try:
        tensors = safetensors.torch.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        record = json.loads(header.get("__metadata__", {}).get("cocge", "null"))
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        damaged = f"{source}: damaged, or no {kind} file ({reason(error)}). Restore it from a copy."
        raise CocgeError(wrong_kind(source, f"a {kind} file", content) or damaged) from error
    if record is None:
        raise CocgeError(f"{source} holds another program's tensors, and is no {kind} file. Check the path.")
    check_format(record, source=source, kind=kind, version=version)
    return tensors, record


def without_places(record: Record, names: Iterable[str]) -> Record:
    """For a file that people share: under these ``names``, an absolute path keeps only its last part."""

    def shortened(value: object) -> object:
        if isinstance(value, tuple | list):
            return list(map(shortened, value))
        return f"./{Path(value).name}" if isinstance(value, str) and Path(value).is_absolute() else value

    return record | {name: shortened(record[name]) for name in names if name in record}


def section(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with ``prefix``, under the rest of their names."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def optimizer_tensors(optimizer: torch.optim.Optimizer, names: Sequence[str]) -> dict[str, Tensor]:
    """``names`` are those of its parameters, in its order."""
    state = optimizer.state_dict()["state"]
    return {f"optimizer.{names[at]}.{part}": value for at, moments in state.items() for part, value in moments.items()}


def load_optimizer(optimizer: torch.optim.Optimizer, tensors: Mapping[str, Tensor], names: Sequence[str]) -> None:
    """The inverse of :func:`optimizer_tensors`."""
    moments: dict[int, dict[str, Tensor]] = {}
    for key, value in section(tensors, "optimizer.").items():
        name, _, part = key.rpartition(".")
        moments.setdefault(names.index(name), {})[part] = value.clone()
    optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})


def write_json(path: Path, record: Record, *, kind: str, version: int) -> None:
    """Write ``record`` atomically, under a header that names its format ``kind`` and that format's ``version``."""
    text = json.dumps(_header(kind, version) | record, indent=2, ensure_ascii=False, allow_nan=False)
    write_atomically(path, f"{text}\n".encode(errors="backslashreplace"))


def read_json(path: Path, *, kind: str, version: int) -> Record:
    """The inverse of :func:`write_json`. ``version`` is the newest that the caller can read."""
    try:
        record: Record = json.loads(path.read_bytes())
    except FileNotFoundError as error:
        raise CocgeError(f"{path} is missing. Check the path, or restore it from a copy.") from error
    except (ValueError, RecursionError) as error:
        damaged = f"{path}: damaged ({reason(error)}). Restore it from a copy."
        raise CocgeError(wrong_kind(path, f"a {kind} file") or damaged) from error
    check_format(record, source=path, kind=kind, version=version)
    return record


def check_format(record: object, *, source: Path, kind: str, version: int) -> None:
    """Refuse a record from the file ``source`` that is of another ``kind``, or newer than ``version``."""
    if isinstance(record, dict) and (other := str(record.get("format"))) != kind and other.startswith("cocge "):
        raise CocgeError(f"{source} is a {other:.40} file, not a {kind} file. Check the command and the path.")
    if not isinstance(record, dict) or record.get("format") != kind or not isinstance(record.get("version"), int):
        raise CocgeError(f"{source}: not a {kind} file. Restore it from a copy.")
    if record["version"] > version:
        raise CocgeError(
            f"{source}: format version {record['version']} is newer than this release reads ({version}). "
            "Upgrade cocge_pyg."
        )


def fingerprint(tensors: Mapping[str, Tensor], record: object = None) -> str:
    """A digest that changes with any value of ``tensors`` or of the JSON-like ``record``."""
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]
