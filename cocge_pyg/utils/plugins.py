"""Code from outside the package: files and modules that the user names, and installed packages' entry points."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from cocge_pyg.errors import CocgeError, reason


def import_plugin(source: str | Path) -> ModuleType:
    """Import code that registers models or encoders, as ``--import`` does. A second call does nothing new.

    Args:
        source: A Python file, which may import the files beside it, or the name of a module. A module is looked for
            among the installed ones first, and then in the working directory.
    """
    text = str(source)
    if text.endswith(".py") or not all(part.isidentifier() for part in text.split(".")):
        return _import_file(Path(text).expanduser())
    _search_also(Path.cwd())
    with _naming_the_line(f"Importing {text}"):
        try:
            return import_module(text)
        except ModuleNotFoundError as error:
            if not f"{text}.".startswith(f"{error.name}."):
                raise
            raise CocgeError(f"There is no module {text!r}. Install it, or give the path of a .py file.") from error


def _import_file(given: Path) -> ModuleType:
    path = given.resolve()
    file = path / "__init__.py" if path.is_dir() else path
    if file.suffix != ".py" or not file.is_file():
        raise CocgeError(f"{given} is not a Python file that exists. Give a .py file, or the name of a module.")
    _search_also(path.parent)
    # Under its own name it is the module that the files beside it import. Another module's name must not be taken.
    name = path.stem.replace(".", "_")
    while (other := _file_of(name)) not in (None, file):
        name += "_"
    if other and name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with _naming_the_line(f"Importing {given}", str(file)):
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _file_of(name: str) -> Path | None:
    """Where ``import name`` would lead."""
    if name in sys.modules:
        return Path(getattr(sys.modules[name], "__file__", None) or "").resolve()
    spec = importlib.util.find_spec(name)
    return None if spec is None else Path(spec.origin or "").resolve()


def _search_also(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def installed_names(group: str) -> set[str]:
    return set(entry_points(group=group).names)


def load_installed(group: str, name: str) -> Any:
    """What the entry point ``name`` of ``group`` refers to, or ``None``. No other entry point is imported."""
    for point in entry_points(group=group, name=name):
        with _naming_the_line(f"Importing {point.value}, the entry point {name!r} of {group},"):
            return point.load()
    return None


def how_to_add(group: str) -> str:
    return f"For one of your own, add --import FILE_OR_MODULE, or install a package with an entry point in {group}."


def is_outside(builder: object) -> bool:
    return (getattr(builder, "__module__", None) or "").partition(".")[0] != "cocge_pyg"


@contextmanager
def constructing(what: str, builder: object) -> Iterator[None]:
    """A bug in a user's constructor is reported as that, and not as a fault of the file that was being loaded."""
    if is_outside(builder):
        module = sys.modules.get(getattr(builder, "__module__", ""))
        with _naming_the_line(f"The constructor of {what}", getattr(module, "__file__", None)):
            yield
    else:
        yield


@contextmanager
def _naming_the_line(action: str, file: str | None = None) -> Iterator[None]:
    try:
        yield
    except (CocgeError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == file] or frames
        place = error if isinstance(error, SyntaxError) else own[-1]
        raise CocgeError(
            f"{action} raised {type(error).__name__} at {place.filename}, line {place.lineno}: {reason(error)}. "
            "Correct that code."
        ) from error
