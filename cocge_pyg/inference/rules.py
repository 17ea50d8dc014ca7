"""Rule combinations out after training."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas
import torch
from torch import Tensor

from cocge_pyg.core.knowledge import ANY
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.data.problems import Problem, refuse
from cocge_pyg.data.tables import open_table
from cocge_pyg.data.text import clean_name
from cocge_pyg.errors import CocgeError, listing
from cocge_pyg.inference.queries import name_index

logger = logging.getLogger(__name__)

Rules = str | Path | pandas.DataFrame | Sequence[Mapping[str, str]]

_MOST_COMBINATIONS = 2**27


def allowed_by(
    space: CompositionSpace, factors: Sequence[str], impossible: Rules | None, hierarchy: Rules | None
) -> Tensor:
    """A bool mask over all ids; see :meth:`Predictor.restricted`."""
    if space.grid_size > _MOST_COMBINATIONS:
        raise CocgeError(f"Rules take up to {_MOST_COMBINATIONS:,} combinations. Train with the setting impossible.")
    allowed, problems = torch.ones(space.shape, dtype=torch.bool), []
    for where, cells, errors in _read(impossible, space, factors):
        for finding, _, cure in (error.partition(". ") for error in errors):
            problems.append(Problem(where, finding, cure, "rules have an unknown name", skippable=False))
        allowed[tuple(cells.get(side, slice(None)) for side in range(len(factors)))] = False
    refuse(problems)
    rows, strangers = defaultdict(list), []
    for where, cells, errors in _read(hierarchy, space, factors):
        if len(cells) < 2:
            raise CocgeError(f"{where}: it has only one name. Give those that go together, in two or more columns.")
        rows[tuple(cells)].append(list(cells.values()))
        strangers += [error.partition(". ")[0] for error in errors]
    for sides, names in rows.items():
        allowed &= _together(space, sides, torch.tensor(names))
    if strangers:
        logger.warning("The hierarchy has names that the model lacks. %s.", listing(dict.fromkeys(strangers), 3))
    return allowed.flatten()


def _together(space: CompositionSpace, sides: Sequence[int], names: Tensor) -> Tensor:
    """False where all of a combination's names occur in ``names [rows, sides]``, but in no one row. -1 is unknown."""
    sizes = [space.shape[side] for side in sides]
    allowed = torch.ones([size + 1 for size in sizes], dtype=torch.bool)  # The last place takes the unknown names.
    allowed[torch.meshgrid(*(column.unique() for column in names.T), indexing="ij")] = False
    allowed[tuple(names.T)] = True
    shape = [size if side in sides else 1 for side, size in enumerate(space.shape)]
    return allowed[tuple(map(slice, sizes))].reshape(shape)


def _read(rules: Any, space: CompositionSpace, factors: Sequence[str]) -> list[tuple[str, dict[int, int], list[str]]]:
    """Each rule's place, its names' indices by factor, and what is wrong with any that the model lacks."""
    if rules is None:
        return []
    sheet = open_table(pandas.DataFrame(rules) if isinstance(rules, list | tuple) else rules, factors, len(factors))
    if sum(place is not None for place in sheet.find(factors, 0)) < min(2, len(sheet.header)):
        raise CocgeError(f"{sheet.where}: the columns are {listing(sheet.header)}. Call them {listing(factors)}.")
    rows, problems = sheet.rows(factors, 0)
    refuse([replace(problem, skippable=False) for problem in problems])
    read = []
    for where, names in rows:
        cells, errors = {}, []
        for side, name in enumerate(map(clean_name, names)):
            try:
                if name not in ("", ANY):
                    cells[side] = name_index(name, space.names[side], factors[side])
            except CocgeError as error:
                cells[side] = -1
                errors.append(str(error))
        read.append((where, cells, errors))
    return read
