"""Read "suede boots" as a state and an object."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, pairwise, permutations, product

from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.data.text import clean_name
from cocge_pyg.data.words.lookup import split_words
from cocge_pyg.errors import CocgeError, unknown

Reading = tuple[str | None, ...]


def plain_name(name: str) -> str:
    """``Light_Blue`` -> ``light blue``."""
    return " ".join(split_words(name)).casefold() or name


def parse_query(query: str, space: CompositionSpace, factors: Sequence[str]) -> Reading:
    """A name for some or all factors, or ``state,object`` with any side empty. The most literal reading wins."""
    text = clean_name(query)
    spellings: list[Callable[[str], str]] = [clean_name, str.casefold, plain_name]
    for spell in spellings:
        for attempts in _attempts(text, spell, len(factors)):
            found = {reading for attempt in attempts for reading in _readings(attempt, space, spell)}
            if len(found) == 1:
                return found.pop()
            if found:
                options = " or ".join(sorted(repr(",".join(name or "" for name in reading)) for reading in found))
                raise CocgeError(f"{query!r} is ambiguous. Write {','.join(factors)} with a comma: {options}.")
    names = {name for side in space.names for name in side}
    known = {word for name in names for word in plain_name(name).split()}
    stranger = next((word for word in split_words(query) if plain_name(word) not in known), query)
    raise CocgeError(unknown(" or ".join(factors), stranger, names))


def name_index(name: str, names: Sequence[str], factor: str) -> int:
    """Its place among ``names``: as it is written, or else as the only one with the same words."""
    if name in names:
        return names.index(name)
    matches = [index for index, known in enumerate(names) if plain_name(name) == plain_name(known)]
    if len(matches) != 1:
        raise CocgeError(unknown(factor, name, names))
    return matches[0]


def _attempts(text: str, spell: Callable[[str], str], count: int) -> Iterator[list[list[str]]]:
    """Ways to give each of ``count`` factors a part of the text: at commas, in order, and in any order."""
    commas, words = [at for at, letter in enumerate(text) if letter == ","], spell(text).split()
    yield [
        [spell(text[start + 1 : end].strip()) for start, end in pairwise([-1, *cuts, len(text)])]
        for cuts in combinations(commas, count - 1)
    ]

    def phrases(parts: int) -> list[list[str]]:
        ends = ([0, *cuts, len(words)] for cuts in combinations(range(1, len(words)), parts - 1))
        return [[" ".join(words[start:end]) for start, end in pairwise(cuts)] for cuts in ends]

    yield phrases(count)
    yield [
        [dict(zip(sides, cut, strict=True)).get(side, "") for side in range(count)]
        for parts in range(1, count + 1)
        for cut in phrases(parts)
        for sides in permutations(range(count), parts)
    ]


def _readings(texts: Sequence[str], space: CompositionSpace, spell: Callable[[str], str]) -> list[Reading]:
    sides: list[Sequence[str | None]] = []
    for text, names in zip(texts, space.names, strict=True):
        sides.append([name for name in names if spell(name) == text] if text else [None])
        if not sides[-1]:
            return []
    return [reading for reading in product(*sides) if any(reading)]
