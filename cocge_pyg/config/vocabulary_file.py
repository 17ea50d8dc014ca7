"""A table of names and combinations without photos, such as a shop's list of products."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cocge_pyg.core.knowledge import ANY
from cocge_pyg.data.problems import Problem, refuse
from cocge_pyg.data.tables import open_table
from cocge_pyg.data.text import clean_name
from cocge_pyg.errors import CocgeError


def read_vocabulary(path: Path, factors: Sequence[str]) -> list[tuple[str, ...]]:
    """Rows of a name for each factor, or ``*`` for an empty cell, and then how often that combination occurs."""
    wanted = [*factors, "count"]
    rows, problems = open_table(path, wanted, len(factors), gaps=True).rows(wanted, len(factors))
    spellings, counts = [dict[str, str]() for _ in factors], Counter[tuple[str, ...]]()
    for where, (*cells, count) in rows:
        cleaned = zip(spellings, map(clean_name, cells), strict=True)
        names = tuple(usual.setdefault(name.casefold(), name) or ANY for usual, name in cleaned)
        if not (number := re.fullmatch(r"([0-9]{1,15})(?:\.00?)?", clean_name(count) or "1")):
            cure = "Write a whole number in plain digits."
            problems.append(Problem(where, f"the count is {count!r}", cure, "counts are no number", skippable=False))
        elif count and ANY in names:
            cure = "Fill in every name, or empty the count."
            problems.append(Problem(where, "only a full row has a count", cure, "counts lack a name", skippable=False))
        else:
            counts[names] += 0 if ANY in names else int(number[1])
    refuse([replace(problem, skippable=False) for problem in problems])
    if not counts:
        raise CocgeError(f"{path} has no names. Write a row for each name, or for each combination that occurs.")
    return [(*names, str(count)) for names, count in sorted(counts.items())]
