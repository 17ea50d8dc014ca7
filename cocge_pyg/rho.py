"""Feasibility: how plausible each pair is, judged by its likeness to the seen ones."""

from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.errors import CocgeError, unknown
from cocge_pyg.space import CompositionSpace

Mix = Literal["mean", "max", "state", "object"]

_CHUNK_VALUES = 2**22


@torch.no_grad()
def feasibility(
    space: CompositionSpace, state_embeddings: Tensor, object_embeddings: Tensor, *, mix: Mix = "mean"
) -> Tensor:
    """rho of Eq. 7 to 9, in [-1, 1].

    The object term of (s, o) is the largest cosine between o and another object seen with s; the state term is
    its mirror image. ``mix`` takes their mean, their maximum or one alone. A seen pair has 1.

    Shapes: ``[S, D]``, ``[O, D]`` -> ``[S, O]``.
    """
    if mix not in get_args(Mix):
        raise CocgeError(unknown("mix", mix, get_args(Mix)))
    check_primitive_rows(space, state_embeddings, object_embeddings)
    states, objects = space.factorize(space.seen_ids.to(state_embeddings.device))
    by_object = _nearest_partner(object_embeddings, objects, states, len(space.states))
    by_state = _nearest_partner(state_embeddings, states, objects, len(space.objects)).T
    if mix == "mean":
        rho = (by_object + by_state) / 2
    elif mix == "max":
        rho = torch.maximum(by_object, by_state)
    else:
        rho = by_state if mix == "state" else by_object
    rho = rho.clamp(-1, 1).contiguous()
    rho[states, objects] = 1
    return rho


def hard_mask(space: CompositionSpace, rho: Tensor, threshold: float) -> Tensor:
    """Eq. 10: the pairs that may be predicted. Seen pairs always stay.

    Shapes: ``[S, O]`` -> ``[S * O]`` bool, by pair id.
    """
    check_feasibility(space, rho)
    return (rho.flatten() > threshold) | space.seen_mask.to(rho.device)


def _nearest_partner(embeddings: Tensor, members: Tensor, groups: Tensor, num_groups: int) -> Tensor:
    """``[groups, N]``: the largest cosine between each embedding and a member of each group.

    A member is compared with itself only for a seen pair, whose value is overwritten.
    """
    unit = F.normalize(embeddings, dim=1)
    best = unit.new_full((num_groups, len(unit)), -1)
    width = max(1, _CHUNK_VALUES // max(len(members), len(unit)))
    for start in range(0, len(unit), width):
        cosines = (unit @ unit[start : start + width].T)[members]
        best[:, start : start + width].scatter_reduce_(0, groups[:, None].expand_as(cosines), cosines, "amax")
    return best


def check_primitive_rows(space: CompositionSpace, states: Tensor, objects: Tensor) -> None:
    shapes = tuple(states.shape), tuple(objects.shape)
    if states.dim() != 2 or shapes != tuple((rows, states.shape[1]) for rows in space.shape):
        raise CocgeError(
            f"State and object vectors have the shapes {shapes[0]} and {shapes[1]}. Give [{len(space.states)}, D] and "
            f"[{len(space.objects)}, D], with rows in the order of space.states and space.objects."
        )


def check_feasibility(space: CompositionSpace, rho: Tensor) -> None:
    if tuple(rho.shape) != space.shape:
        raise CocgeError(f"The feasibility has the shape {tuple(rho.shape)}. Give [states, objects] = {space.shape}.")
