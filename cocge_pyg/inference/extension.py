"""Give a trained model states and objects that it has never seen."""

from collections.abc import Mapping
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.errors import CocgeError
from cocge_pyg.models.parts import directions_from_mean
from cocge_pyg.store.checkpoint import Checkpoint

_RIDGE = 0.1


def with_primitives(old: Checkpoint, states: Mapping[str, Tensor], objects: Mapping[str, Tensor]) -> Checkpoint:
    """A copy whose space also has these names, with these word vectors ``[F]``, and all their pairs.

    Nothing is known of a new pair's feasibility, so it gets the mean of its known partner's unseen pairs.
    """
    axes = old.model.primitive_tensors
    if axes is None:
        raise CocgeError(f"{old.config.model} has weights for each name, so it cannot take new ones. Train cocge.")
    for side, known, added in ("state", old.space.states, states), ("object", old.space.objects, objects):
        if added and len(known) < 2 and f"{side} classifier" in axes.values():
            raise CocgeError(f"The model knows one {side} only, so it cannot place a new one. Train with its images.")
    sides = zip(
        (old.space.states, old.space.objects), old.words.split(list(old.space.shape)), (states, objects), strict=True
    )
    words = [dict(sorted({**dict(zip(names, vectors, strict=True)), **new}.items())) for names, vectors, new in sides]
    names = CompositionSpace(list(words[0]), list(words[1]), torch.empty(0, dtype=torch.long))
    rows = {"state": _places(old.space.states, names.states), "object": _places(old.space.objects, names.objects)}
    new_id = (rows["state"][:, None] * len(names.objects) + rows["object"]).flatten()
    listed = (
        None if old.space.is_open else torch.cat([new_id[old.space.pair_ids], (~names.mask(new_id)).nonzero()[:, 0]])
    )
    space = CompositionSpace(names.states, names.objects, new_id[old.space.seen_ids], listed)
    with torch.random.fork_rng(devices=[]):
        vectors = torch.stack([*words[0].values(), *words[1].values()])
        wider = Checkpoint.untrained(old.config, space, vectors, old.feature_dim, old.backbone)
    weights, side_vectors = wider.model.state_dict(), dict(zip(rows, vectors.split(list(space.shape)), strict=True))
    for name, tensor in old.model.state_dict().items():
        value = tensor.cpu()
        if name not in axes:
            weights[name] = value
        elif axes[name] == "pair":
            unseen = value.masked_fill(old.space.seen_mask.view(value.shape), torch.nan)
            grid = torch.full(space.shape, float(unseen.nanmean().nan_to_num(1)))
            grid[rows["state"]] = unseen.nanmean(dim=1, keepdim=True).nan_to_num(float(grid[0, 0]))
            grid[:, rows["object"]] = unseen.nanmean(dim=0).nan_to_num(float(grid.mean()))
            weights[name] = grid.flatten().index_copy(0, new_id, value.flatten()).view(space.shape)
        else:
            side, _, is_classifier = axes[name].partition(" ")
            fresh = weights[name]
            if is_classifier:
                mix = _likeness(side_vectors[side], rows[side])
                stretches = old.model._stretches_new_classifiers and value.dim() == 2
                fresh = _of_usual_length(mix, value) if stretches else mix @ value
            weights[name] = fresh.index_copy(0, rows[side], value)
    wider.model.load_state_dict(weights)
    chosen = None if old.candidates is None else ~space.mask(new_id[~old.candidates])
    return replace(old, model=wider.model.eval(), words=vectors, candidates=chosen)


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


def _places(names: tuple[str, ...], among: tuple[str, ...]) -> Tensor:
    index = {name: place for place, name in enumerate(among)}
    return torch.tensor([index[name] for name in names])
