"""A digest of the code that trains a model, so that a script can tell when a kept run is out of date."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from cocge_pyg.config.settings import Config
from cocge_pyg.errors import CocgeError
from cocge_pyg.models import registry
from cocge_pyg.nn import encoders
from cocge_pyg.utils.plugins import is_outside

if TYPE_CHECKING:
    from cocge_pyg.captioning import CaptionConfig

_PACKAGE = Path(__file__).resolve().parents[1]
_NOT_IN_TRAINING = frozenset({"captioning", "cli", "report"})


def code_fingerprint(config: "Config | CaptionConfig") -> str:
    """A digest that changes with the code that would train ``config``, but not with comments, docstrings or layout.

    It covers this package's training code, the files of the model and of its encoder, and the files beside them or in
    their package that they import. It does not cover other installed libraries.
    """
    if not isinstance(config, Config):
        return _fingerprint(_NOT_IN_TRAINING - {"captioning"} | {"models"})
    builders: list[object] = [registry.builder_of(config.model)]
    if isinstance(encoder := config.options.get("encoder"), str) and encoders.is_known(encoder):
        builders.append(encoders.builder_of(encoder))
    # One of our methods depends only on the others that it imports; outside code may use any.
    return _fingerprint(_NOT_IN_TRAINING | (set() if any(map(is_outside, builders)) else {"models"}), *builders)


@cache  # A process trains with the code that it has imported, whatever is edited later.
def _fingerprint(left_out: frozenset[str], *builders: object) -> str:
    files = {file for file in _PACKAGE.rglob("*.py") if file.relative_to(_PACKAGE).parts[0] not in left_out}
    for builder in builders:
        files |= _files_behind(builder)
    return hashlib.sha256("".join(sorted(_digest(file.read_bytes()) for file in files)).encode()).hexdigest()[:32]


def _files_behind(builder: object) -> set[Path]:
    name = getattr(builder, "func", builder).__module__
    if not (place := getattr(sys.modules.get(name), "__file__", None)):
        raise CocgeError(f"The code of {builder!r} is in no file, so changes to it cannot be noticed. Move it to one.")
    first = Path(place).resolve()
    root = first.parents[name.count(".") + (first.name == "__init__.py")]
    # Beside an installed package lie other libraries, and beside ours there may be anything.
    is_installed = root.name in ("site-packages", "dist-packages") or not is_outside(builder)
    own = root / first.relative_to(root).parts[0] if is_installed else root
    found, waiting = {first}, [first]
    while waiting:
        for file in _imported_files(waiting.pop(), root):
            # Of our own files only the methods are followed, and not their __init__.py, which imports them all.
            is_method = file.parent == _PACKAGE / "models" and file.name != "__init__.py"
            if file.is_relative_to(own) and (is_method or not file.is_relative_to(_PACKAGE)) and file not in found:
                found.add(file)
                waiting.append(file)
    return found


def _imported_files(file: Path, root: Path) -> Iterator[Path]:
    """The files under ``root`` that its import statements name, also those inside functions."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            start, names = root, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = file.parents[node.level - 1] if node.level else root
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            path = start
            for part in filter(None, name.split(".")):
                path = path / part
                yield from (module for module in (path.with_suffix(".py"), path / "__init__.py") if module.is_file())


@cache
def _digest(source: bytes) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()
