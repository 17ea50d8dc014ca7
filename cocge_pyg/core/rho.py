"""Feasibility: how plausible each pair is, judged by its likeness to the seen ones."""

from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.core.space import CompositionSpace, require_two_factors
from cocge_pyg.errors import CocgeError, unknown

Mix = Literal["mean", "max", "state", "object", "direct"]
Similarity = Literal["cosine", "exp-distance", "distance"]

_CHUNK_VALUES = 2**22


@torch.no_grad()
def feasibility(
    space: CompositionSpace,
    state_embeddings: Tensor,
    object_embeddings: Tensor,
    *,
    mix: Mix = "mean",
    similarity: Similarity = "cosine",
) -> Tensor:
    """rho of Eq. 7 to 9.

    The object term of (s, o) is the largest cosine between o and another object seen with s; the state term is
    its mirror image. ``mix`` takes their mean, their maximum or one alone; ``direct`` compares s with o instead.
    A seen pair has the greatest similarity, 1.

    In place of the cosine, ``exp-distance`` is exp(-d) between unit vectors, and ``distance`` is -d between the
    vectors as given, whose greatest value is 0.

    Shapes: ``[S, D]``, ``[O, D]`` -> ``[S, O]``.

    Args:
        space: The names and the seen pairs.
        state_embeddings, object_embeddings: ``[S, D]`` and ``[O, D]``, in the order of the space's names.
    """
    for kind, name, choices in ("mix", mix, Mix), ("similarity", similarity, Similarity):
        if name not in get_args(choices):
            raise CocgeError(unknown(kind, name, get_args(choices)))
    check_primitive_rows(space, state_embeddings, object_embeddings)
    states, objects = space.factorize(space.seen_ids.to(state_embeddings.device))
    if mix == "direct":
        rho = _compare(state_embeddings, object_embeddings, similarity)
    else:
        by_object = _nearest_partner(object_embeddings, objects, states, len(space.states), similarity)
        by_state = _nearest_partner(state_embeddings, states, objects, len(space.objects), similarity).T
        if mix == "mean":
            rho = (by_object + by_state) / 2
        elif mix == "max":
            rho = torch.maximum(by_object, by_state)
        else:
            rho = (by_state if mix == "state" else by_object).contiguous()
    rho[states, objects] = 0 if similarity == "distance" else 1
    return rho


def hard_mask(space: CompositionSpace, feasibility: Tensor, threshold: float) -> Tensor:
    """Eq. 10: the pairs that may be predicted. Seen pairs always stay.

    Shapes: ``[S, O]`` -> ``[S * O]`` bool, by pair id.

    Args:
        space: The names and the seen pairs.
        feasibility: rho ``[S, O]``.
        threshold: An unseen pair stays only if its feasibility is above this.
    """
    check_feasibility(space, feasibility)
    return (feasibility.flatten() > threshold) | space.seen_mask.to(feasibility.device)


def least_feasibility(rho: Tensor) -> float:
    """What an impossible pair gets: -1, or less than all others where a distance lets them fall that far."""
    least = float(rho.min())
    return -1 if least >= -1 else least - 1


def _compare(first: Tensor, second: Tensor, similarity: Similarity) -> Tensor:
    """``[N, D]``, ``[M, D]`` -> ``[N, M]``."""
    if similarity == "distance":
        return -torch.cdist(first, second)
    cosines = (F.normalize(first, dim=1) @ F.normalize(second, dim=1).T).clamp_(-1, 1)
    return cosines if similarity == "cosine" else (2 - 2 * cosines).sqrt_().neg_().exp_()


def _nearest_partner(
    embeddings: Tensor, members: Tensor, groups: Tensor, num_groups: int, similarity: Similarity
) -> Tensor:
    """``[groups, N]``: the largest similarity between each embedding and a member of each group; -1 without one.

    A member is compared with itself only for a seen pair, whose value is overwritten.
    """
    best = embeddings.new_full((num_groups, len(embeddings)), -1)
    width = max(1, _CHUNK_VALUES // max(len(members), len(embeddings)))
    for part, out in zip(embeddings.split(width), best.split(width, dim=1), strict=True):
        values = _compare(embeddings, part, similarity)[members]
        out.scatter_reduce_(0, groups[:, None].expand_as(values), values, "amax", include_self=False)
    return best


def check_primitive_rows(space: CompositionSpace, states: Tensor, objects: Tensor) -> None:
    require_two_factors(space, "This", "Use build_factor_graph, or the default model.")
    shapes = tuple(states.shape), tuple(objects.shape)
    if states.dim() != 2 or shapes != tuple((rows, states.shape[1]) for rows in space.shape):
        raise CocgeError(
            f"State and object vectors have the shapes {shapes[0]} and {shapes[1]}. Give [{len(space.states)}, D] and "
            f"[{len(space.objects)}, D], with rows in the order of space.states and space.objects."
        )


def check_feasibility(space: CompositionSpace, rho: Tensor) -> None:
    if tuple(rho.shape) != space.shape:
        raise CocgeError(f"The feasibility has the shape {tuple(rho.shape)}. Give [states, objects] = {space.shape}.")
