"""Check settings against type annotations, accepting the text that a command line or a YAML file gives."""

import math
import os
import reprlib
import types
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from cocge_pyg.errors import CocgeError


@dataclass(frozen=True)
class Range:
    """Bounds for ``Annotated``: ``low <= value < below``, or ``low < value`` if ``strict``."""

    low: float
    below: float = math.inf
    strict: bool = False

    def holds(self, value: float) -> bool:
        return (value > self.low if self.strict else value >= self.low) and value < self.below

    def __str__(self) -> str:
        upper = f" and below {self.below}" if self.below < math.inf else ""
        return f"{'above' if self.strict else 'of at least'} {self.low}{upper}"


Count = Annotated[int, Range(0)]
PositiveInt = Annotated[int, Range(1)]
PositiveFloat = Annotated[float, Range(0, strict=True)]
NonNegativeFloat = Annotated[float, Range(0)]
Rate = Annotated[float, Range(0, 1)]

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_NOUNS = {bool: "true or false", int: "a whole number", float: "a number", str: "a name", type(None): "none"}


def coerce(name: str, value: object, annotation: Any) -> Any:
    """``value`` as the annotated type."""
    try:
        return _convert(value, annotation)
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise CocgeError(
            f"The setting {name} cannot be {reprlib.repr(value)}. Give {_describe(annotation)}."
        ) from error


def check_stored_names(stored: Iterable[str], known: Iterable[str]) -> None:
    """A stored setting cannot be a typo."""
    for name in sorted(set(stored) - set(known)):
        raise CocgeError(f"It has the setting {name!r}, which this release lacks. Upgrade cocge_pyg.")


def _convert(value: Any, annotation: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(value, str):
        value = value.strip()
    if origin is Annotated:
        number = _convert(value, arguments[0])
        if arguments[1].holds(number):
            return number
    elif origin in (Union, types.UnionType):
        if value is None or (isinstance(value, str) and value.lower() in ("", "none", "null", "~")):
            return None
        return _convert(value, arguments[0])
    elif origin is Literal:
        return {choice: choice for choice in arguments}[str(value).lower()]
    elif origin is tuple:
        if isinstance(value, str) and (not value or get_origin(arguments[0]) is Annotated):
            value = value.replace(",", " ").split()  # Only numbers: a name or a path may hold a comma.
        return tuple(_convert(item, arguments[0]) for item in _items(value))
    elif origin is dict:
        if isinstance(value, str) and not value:
            return {}
        if isinstance(value, Mapping):
            return {_convert(key, arguments[0]): _convert(item, arguments[1]) for key, item in value.items()}
    elif annotation is bool:
        return _BOOLEANS[str(value).lower()]
    elif annotation is int:
        if isinstance(value, str | Integral) and not isinstance(value, bool):
            return int(value)
    elif annotation is float:
        if isinstance(value, str | Real) and not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    elif annotation is str:
        if isinstance(value, str | os.PathLike) and value != "":
            return os.fspath(value)
    else:
        return value
    raise ValueError(value)


def _items(value: Any) -> Iterable[Any]:
    if isinstance(value, Set):
        return sorted(value)
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _describe(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return f"{_describe(arguments[0])} {arguments[1]}"
    if origin in (Union, types.UnionType):
        return ", or ".join(map(_describe, arguments))
    if origin is Literal:
        return " or ".join(arguments)
    if origin is tuple:
        return f"{_describe(arguments[0])}, or a list of them"
    return "a mapping of names" if origin is dict else _NOUNS.get(annotation, str(annotation))
