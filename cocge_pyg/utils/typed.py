"""Check settings against type annotations with pydantic, accepting the text of a command line or a YAML file."""

import math
import os
import reprlib
import types
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from enum import Enum
from functools import cache, partial
from numbers import Integral
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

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

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return AfterValidator(self._checked).__get_pydantic_core_schema__(source, handler)

    def _checked(self, value: float | None) -> float | None:
        if value is not None and not self.holds(value):
            raise _MisfitError
        return value


Count = Annotated[int, Range(0)]
PositiveInt = Annotated[int, Range(1)]
PositiveFloat = Annotated[float, Range(0, strict=True)]
NonNegativeFloat = Annotated[float, Range(0)]
Rate = Annotated[float, Range(0, 1)]

_UNIONS = (Union, types.UnionType)
_NOUNS = {bool: "true or false", int: "a whole number", float: "a number", str: "a name", type(None): "none"}
_AS_JSON: TypeAdapter[Any] = TypeAdapter(Any)


class _MisfitError(ValueError):
    """The description of the annotation says all that there is to say."""


def coerce(name: str, value: object, annotation: Any) -> Any:
    """``value`` as the annotated type."""
    try:
        return _adapter(annotation).validate_python(value)
    except ValidationError as error:
        place, culprit = _culprit(value, error)
        raise CocgeError(
            f"The setting {name} cannot {place} {reprlib.repr(culprit)}. Give {_describe(annotation)}{_hint(error)}."
        ) from error


def storable(name: str, value: object) -> Any:
    """``value`` in the types of JSON, from which :func:`coerce` makes it again: a path or an enum becomes text."""
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(storable(name, item) for item in value)
    try:
        return _AS_JSON.dump_python(sorted(value) if isinstance(value, Set) else value, mode="json")
    except ValueError as error:
        raise CocgeError(
            f"The setting {name} is {reprlib.repr(value)}, which a run cannot store. "
            "Let the constructor take a name or a number, and make the object from that."
        ) from error


def check_stored_names(stored: Iterable[str], known: Iterable[str]) -> None:
    """A stored setting cannot be a typo."""
    for name in sorted(set(stored) - set(known)):
        raise CocgeError(f"It has the setting {name!r}, which this release lacks. Upgrade cocge_pyg.")


def _adapter(annotation: Any) -> TypeAdapter[Any]:
    # int | float equals float | int, and the order matters here.
    try:
        return _kept_adapter(annotation, repr(annotation))
    except TypeError:  # Annotated may hold anything, hashable or not.
        return _kept_adapter.__wrapped__(annotation, "")


@cache
def _kept_adapter(annotation: Any, _spelling: str) -> TypeAdapter[Any]:
    return TypeAdapter(_accepting_text(annotation), config=ConfigDict(arbitrary_types_allowed=True))


def _accepting_text(annotation: Any) -> Any:
    """The annotation, with a step before each of its parts that reads that part as people type it."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return Annotated[_accepting_text(arguments[0]), *arguments[1:]]
    if origin is Literal:
        return Annotated[annotation, BeforeValidator(partial(_choice, arguments))]
    if _is_kind(annotation, Enum):
        return Annotated[annotation, BeforeValidator(partial(_choice, [member.value for member in annotation]))]
    if origin in _UNIONS:
        others = tuple(_accepting_text(argument) for argument in arguments if argument is not type(None))
        either: Any = Union[others]  # noqa: UP007  # The bar takes no tuple.
        either = Annotated[either, Field(union_mode="left_to_right")] if len(others) > 1 else either
        return either if len(others) == len(arguments) else Annotated[either | None, BeforeValidator(_none)]
    if arguments and _is_kind(origin, Iterable):
        inner = origin[tuple(map(_accepting_text, arguments))]
        if _is_kind(origin, Mapping):
            return Annotated[inner, BeforeValidator(lambda value: {} if _is_blank(value) else value)]
        return Annotated[inner, BeforeValidator(partial(_items, _is_number(arguments[0])))]
    return _LEAVES.get(annotation, annotation) if isinstance(annotation, type) else annotation


def _is_kind(annotation: Any, kind: type) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, kind)


def _is_number(annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _is_number(arguments[0])
    return all(map(_is_number, arguments)) if origin in _UNIONS else annotation in (int, float)


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def _none(value: Any) -> Any:
    return None if isinstance(value, str) and value.strip().lower() in ("", "none", "null", "~") else value


def _choice(choices: Iterable[Any], value: Any) -> Any:
    """The choice that is written like ``value``, or else the only one that differs from it in letter case."""
    text, spelt = str(value).strip(), {str(choice): choice for choice in choices}
    alike = [choice for spelling, choice in spelt.items() if spelling.lower() == text.lower()]
    return spelt.get(text, alike[0] if len(alike) == 1 else value)


def _items(are_numbers: bool, value: Any) -> Any:
    if isinstance(value, str):  # Only numbers are split: a name or a path may hold a comma.
        return value.replace(",", " ").split() if are_numbers or _is_blank(value) else [value]
    if isinstance(value, Set):
        return sorted(value)
    return list(value) if isinstance(value, Iterable) else [value]


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise _MisfitError
    return value.strip().replace("\N{MINUS SIGN}", "-") if isinstance(value, str) else value


def _whole_number(value: Any) -> Any:
    if not isinstance(value := _number(value), str | Integral):
        raise _MisfitError
    return value if isinstance(value, str) else int(value)


def _name(value: Any) -> str:
    """pydantic's own strings refuse a path whose bytes are not UTF-8."""
    if not isinstance(value, str | os.PathLike) or _is_blank(value):
        raise _MisfitError
    return str(value.strip() if isinstance(value, str) else os.fspath(value))


_LEAVES: dict[type, Any] = {
    bool: Annotated[bool, BeforeValidator(lambda value: str(value).strip())],
    int: Annotated[int, BeforeValidator(_whole_number)],
    float: Annotated[FiniteFloat, BeforeValidator(_number)],
    str: Annotated[str, PlainValidator(_name)],
}


def _culprit(value: object, error: ValidationError) -> tuple[str, object]:
    """In a long list or mapping, the entry that is wrong."""
    first = error.errors()[0]
    if isinstance(value, Mapping | list | tuple) and first["loc"] and isinstance(first["input"], str | int | float):
        return "hold", first["input"]
    return "be", value


def _hint(error: ValidationError) -> str:
    """pydantic's words for a rule that a user's annotation adds, such as ``Field(gt=0)``."""
    for found in error.errors():
        said_already = found["type"].endswith(("_type", "_parsing", "_number", "literal_error", "enum", "instance_of"))
        if not said_already and not isinstance(found.get("ctx", {}).get("error"), _MisfitError):
            return f" ({found['msg'][0].lower()}{found['msg'][1:].rstrip('.')})"
    return ""


def _describe(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return " ".join([_describe(arguments[0]), *(str(rule) for rule in arguments if isinstance(rule, Range))])
    if origin in _UNIONS:
        return ", or ".join(map(_describe, arguments))
    if origin is Literal:
        return " or ".join(map(str, arguments))
    if _is_kind(annotation, Enum):
        return " or ".join(str(member.value) for member in annotation)
    if arguments and _is_kind(origin, Mapping):
        return "a mapping from names" + ("" if arguments[-1] is Any else f", each to {_describe(arguments[-1])}")
    if origin is tuple and arguments and arguments[-1] is not ...:
        return f"a list of {len(arguments)}: {', '.join(map(_describe, arguments))}"
    if arguments and _is_kind(origin, Iterable):
        nested = _is_kind(get_origin(arguments[0]), Iterable)
        return (
            "a list of lists, such as [[a, b], [c, d]]" if nested else f"{_describe(arguments[0])}, or a list of them"
        )
    return _NOUNS.get(annotation, f"a {getattr(annotation, '__name__', annotation)}")
