"""The graph of any number of factors. It has no node for a combination, so it stays small on any grid."""

from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cocge_pyg.core.label_sets import true_pairs
from cocge_pyg.core.space import CompositionSpace, factor_names
from cocge_pyg.errors import CocgeError

SEEN_WITH = "seen_with"


def build_factor_graph(
    space: CompositionSpace,
    features: Sequence[Tensor],
    labels: Tensor | None = None,
    *,
    factors: Sequence[str] | None = None,
) -> HeteroData:
    """A node type for each factor, and ``seen_with`` edges between the names that training shows together.

    Edges lead from the earlier factor to the later one. Their ``edge_attr`` is the number of images.

    Args:
        space: The names, and the seen combinations.
        features: For each factor, its names' vectors ``[names, D]``.
        labels: The training labels. Without them, each seen combination counts once.
        factors: The node types; by default ``state``, ``object``, ``factor 3`` and so on.
    """
    factors, graph = factors or factor_names(len(space.shape)), HeteroData()
    if tuple(map(len, features)) != space.shape or len(set(factors)) != len(space.shape):
        raise CocgeError(
            f"The space has {len(space.shape)} factors, of {space.shape} names. Give each a name of its own, and "
            "features with a row for each of its names."
        )
    for factor, vectors in zip(factors, features, strict=True):
        graph[factor].x = vectors
    shown = space.factorize(space.seen_ids if labels is None else true_pairs(space, labels.cpu())[1])
    for first, second in combinations(range(len(factors)), 2):
        between = space.between(first, second)
        places = torch.searchsorted(between.seen_ids, shown[first] * space.shape[second] + shown[second])
        edges = graph[factors[first], SEEN_WITH, factors[second]]
        edges.edge_index = torch.stack(between.factorize(between.seen_ids))
        edges.edge_attr = places.bincount(minlength=len(between.seen_ids)).float()
    return graph
