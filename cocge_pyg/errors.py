"""The error for bad input, and the phrases that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class CocgeError(ValueError):
    """A problem that the user can fix. The message is one line with the cause and the cure."""


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Join the first ``limit`` items and count the rest."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def counted(number: int, plural: str) -> str:
    return f"{number:,} {plural.removesuffix('s') if number == 1 else plural}"


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that ``name`` is no known ``kind``, with the nearest name or all of them."""
    choices = sorted(known)
    close = [choice for choice in choices if choice.casefold() == str(name).casefold()]
    close = close or get_close_matches(str(name), choices, n=1)
    cure = f"Did you mean {close[0]!r}?" if close else f"Choose from: {listing(choices, 50)}."
    return f"Unknown {kind} {name!r}. {cure}"


def reason(error: BaseException) -> str:
    """The first line of another library's error, to quote inside ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".") if lines else type(error).__name__
