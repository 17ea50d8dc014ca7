"""Atomic, versioned files: safetensors for tensors, with JSON for everything else."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from cocge_pyg import __version__
from cocge_pyg.errors import CocgeError, reason

Record = dict[str, Any]


def write_atomically(path: Path, content: bytes) -> None:
    """Replace ``path`` whole or not at all, whatever happens to the process or the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise CocgeError(
            f"{path}: cannot write ({error.strerror}). Free some space or choose another folder."
        ) from error


def _header(kind: str, version: int) -> Record:
    return {"format": kind, "version": version, "written_by": __version__}


@contextmanager
def restoring(path: Path) -> Iterator[None]:
    """Name the file in any error that comes of using its content."""
    try:
        yield
    except CocgeError as error:
        raise CocgeError(f"{path}: {error}") from error
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise CocgeError(f"{path}: its parts do not fit together ({reason(error)}). Restore it from a copy.") from error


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
        record = json.loads(header["__metadata__"]["cocge"])
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise CocgeError(f"{source}: damaged, or no {kind} file ({reason(error)}). Restore it from a copy.") from error
    check_format(record, source=source, kind=kind, version=version)
    return tensors, record


def section(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def optimizer_tensors(optimizer: torch.optim.Optimizer, names: Sequence[str]) -> dict[str, Tensor]:
    """``names`` are those of its parameters, in its order."""
    state = optimizer.state_dict()["state"]
    return {f"optimizer.{names[at]}.{part}": value for at, moments in state.items() for part, value in moments.items()}


def load_optimizer(optimizer: torch.optim.Optimizer, tensors: Mapping[str, Tensor], names: Sequence[str]) -> None:
    moments: dict[int, dict[str, Tensor]] = {}
    for key, value in section(tensors, "optimizer.").items():
        name, _, part = key.rpartition(".")
        moments.setdefault(names.index(name), {})[part] = value.clone()
    optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})


def write_json(path: Path, record: Record, *, kind: str, version: int) -> None:
    text = json.dumps(_header(kind, version) | record, indent=2, ensure_ascii=False, allow_nan=False)
    write_atomically(path, f"{text}\n".encode(errors="backslashreplace"))


def read_json(path: Path, *, kind: str, version: int) -> Record:
    try:
        record: Record = json.loads(path.read_bytes())
    except FileNotFoundError as error:
        raise CocgeError(f"{path} is missing. Check the path, or restore it from a copy.") from error
    except (ValueError, RecursionError) as error:
        raise CocgeError(f"{path}: damaged ({reason(error)}). Restore it from a copy.") from error
    check_format(record, source=path, kind=kind, version=version)
    return record


def check_format(record: object, *, source: Path, kind: str, version: int) -> None:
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
