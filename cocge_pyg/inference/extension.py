"""Give a trained model names that it has never seen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.core.space import CompositionSpace, factor_names, space_of
from cocge_pyg.errors import CocgeError
from cocge_pyg.models.parts import directions_from_mean
from cocge_pyg.store.checkpoint import Checkpoint

_RIDGE = 0.1


def with_primitives(old: Checkpoint, added: Sequence[Mapping[str, Tensor]]) -> Checkpoint:
    """A copy whose factors also have the ``added`` names, with these word vectors ``[F]``, and all their pairs."""
    axes, kinds = old.model.primitive_tensors, factor_names(len(added))
    if axes is None:
        raise CocgeError(f"{old.config.model} has weights for each name, so it cannot take new ones. Train cocge.")
    for kind, known, new in zip(kinds, old.space.names, added, strict=True):
        if new and len(known) < 2 and f"{kind} classifier" in axes.values():
            raise CocgeError(f"The model knows one {kind} only, so it cannot place a new one. Train with its images.")
    sides = zip(old.space.names, old.words.split(list(old.space.shape)), added, strict=True)
    words = [dict(sorted({**dict(zip(names, vectors, strict=True)), **new}.items())) for names, vectors, new in sides]
    names, vectors = [list(side) for side in words], [torch.stack([*side.values()]) for side in words]
    rows, grid = list(map(_places, old.space.names, names)), space_of(names, (), None)

    def renumbered(ids: Tensor) -> Tensor:
        return grid.combine([places[index] for places, index in zip(rows, old.space.factorize(ids), strict=True)])

    listed = None
    if not old.space.is_open:
        fresh = ((side, grid.indices(side, list(new)).tolist()) for side, new in enumerate(added))
        cells = (grid.cells([n if at == side else None for at in range(len(rows))]) for side, ns in fresh for n in ns)
        listed = torch.cat([renumbered(old.space.pair_ids), *cells])
    space = CompositionSpace(names[0], names[1], renumbered(old.space.seen_ids), listed, further=names[2:])
    with torch.random.fork_rng(devices=[]):
        wider = Checkpoint.untrained(old.config, space, torch.cat(vectors), old.feature_dim, old.encoder)
    weights = wider.model.state_dict()
    for name, tensor in old.model.state_dict().items():
        value, axis = tensor.cpu(), axes.get(name, "").replace("pair", "state x object")
        if not axis:
            weights[name] = value
        elif " x " in axis:
            first, second = map(kinds.index, axis.split(" x "))
            is_seen = old.space.between(first, second).seen_mask.view(value.shape)
            weights[name] = _wider_plane(value, is_seen, rows[first], rows[second], weights[name].shape)
        else:
            side, start = kinds.index(axis.removesuffix(" classifier")), weights[name]
            if axis.endswith(" classifier"):
                mix, stretches = _likeness(vectors[side], rows[side]), old.model.stretches_new_classifiers
                start = _of_usual_length(mix, value) if stretches and value.dim() == 2 else mix @ value
            weights[name] = start.index_copy(0, rows[side], value)
    wider.model.load_state_dict(weights)
    chosen = None if old.candidates is None else ~space.mask(renumbered((~old.candidates).nonzero()[:, 0]))
    return replace(old, model=wider.model.eval(), words=wider.words, candidates=chosen)


def _wider_plane(values: Tensor, is_seen: Tensor, rows: Tensor, columns: Tensor, shape: torch.Size) -> Tensor:
    """Nothing is known of a new pair, so it gets the mean of its known partner's unseen pairs."""
    unseen = values.masked_fill(is_seen, torch.nan)
    plane = torch.full(shape, float(unseen.nanmean().nan_to_num(1)))
    plane[rows] = unseen.nanmean(dim=1, keepdim=True).nan_to_num(float(plane[0, 0]))
    plane[:, columns] = unseen.nanmean(dim=0).nan_to_num(float(plane.mean()))
    plane[rows[:, None], columns] = values
    return plane


def _likeness(words: Tensor, known: Tensor) -> Tensor:
    """``[N, K]``: each of ``words [N, F]`` as a mix of the rows ``known [K]``, by ridge regression."""
    directions = directions_from_mean(words, known)
    cosines = directions @ directions[known].T
    mix: Tensor = torch.linalg.solve(cosines[known] + _RIDGE * torch.eye(len(known)), cosines, left=False)
    return mix


def _of_usual_length(mix: Tensor, known: Tensor) -> Tensor:
    """``[N, W]``: a ``mix [N, K]`` of the rows ``known [K, W]``, as far from their centre as they are on average."""
    centre = known.mean(dim=0)
    offsets = known - centre
    length: Tensor = offsets.norm(dim=1).mean()
    return centre + length * F.normalize(mix @ offsets, dim=1)


def _places(names: Sequence[str], among: Sequence[str]) -> Tensor:
    index = {name: place for place, name in enumerate(among)}
    return torch.tensor([index[name] for name in names])
