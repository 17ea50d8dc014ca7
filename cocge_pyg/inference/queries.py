"""Read "suede boots" as a state and an object."""

from collections.abc import Callable, Sequence

from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.data.text import clean_name
from cocge_pyg.data.words.lookup import split_words
from cocge_pyg.errors import CocgeError, unknown

Reading = tuple[str | None, str | None]


def plain_name(name: str) -> str:
    """``Light_Blue`` -> ``light blue``."""
    return " ".join(split_words(name)).casefold() or name


def parse_query(query: str, space: CompositionSpace, factors: Sequence[str]) -> Reading:
    """Two names or one, or ``state,object`` with either side empty. The most literal reading wins."""
    text = clean_name(query)
    spellings: list[Callable[[str], str]] = [clean_name, str.casefold, plain_name]
    for spell in spellings:
        words = spell(text).split()
        cuts = [(" ".join(words[:cut]), " ".join(words[cut:])) for cut in range(len(words) + 1)]
        commas = [
            (spell(text[:at].strip()), spell(text[at + 1 :].strip())) for at in range(len(text)) if text[at] == ","
        ]
        for attempts in commas, cuts[1:-1], [*cuts, *(cut[::-1] for cut in cuts)]:
            found = {reading for attempt in attempts for reading in _readings(attempt, space, spell)}
            if len(found) == 1:
                return found.pop()
            if found:
                options = " or ".join(sorted(repr(f"{state or ''},{object_ or ''}") for state, object_ in found))
                raise CocgeError(f"{query!r} is ambiguous. Write {','.join(factors)} with a comma: {options}.")
    names = {*space.states, *space.objects}
    known = {word for name in names for word in plain_name(name).split()}
    stranger = next((word for word in split_words(query) if plain_name(word) not in known), query)
    raise CocgeError(unknown(" or ".join(factors), stranger, names))


def _readings(texts: tuple[str, str], space: CompositionSpace, spell: Callable[[str], str]) -> list[Reading]:
    def matches(text: str, names: Sequence[str]) -> Sequence[str | None]:
        return [name for name in names if spell(name) == text] if text else [None]

    return [(s, o) for s in matches(texts[0], space.states) for o in matches(texts[1], space.objects) if s or o]
