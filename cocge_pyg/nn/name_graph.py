"""The graph along which names share what they learn."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from cocge_pyg.nn.adjacency import MeanAdjacency
from cocge_pyg.nn.gcn import MeanGCNConv
from cocge_pyg.nn.pair_prior import PairPrior

_NEAREST, _PARTNERS_WEIGHT, _LAYERS = 10, 0.2, 2


def build_name_graph(words: Sequence[Tensor], pairs: Mapping[tuple[int, int], PairPrior], has_photos: Tensor) -> Data:
    """A node for each name. It receives from its factor's nearest names, and from its partners in seen pairs.

    Only names that have photos ``[N]`` send, so a name that is added later changes no other.

    Args:
        words: For each factor, its names' centred unit vectors ``[names, D]``.
        pairs: The seen pairs of each two factors.
        has_photos: Bool, for all names in the order of ``words``.
    """
    starts, alike, seen = [0, *accumulate(map(len, words))], [], []
    for start, vectors in zip(starts, words, strict=False):
        nodes = start + torch.arange(len(vectors), device=vectors.device)
        cosines = (vectors @ vectors.T).fill_diagonal_(0).clamp_(min=0).mul_(has_photos[nodes])
        weights, nearest = cosines.topk(min(_NEAREST, len(vectors)), dim=1)
        alike.append((nodes[nearest.flatten()], nodes.repeat_interleave(nearest.shape[1]), weights.flatten()))
    for sides, pair in pairs.items():
        names = pair.space.factorize(pair.space.seen_ids.to(has_photos.device))
        one, other = (starts[side] + index for side, index in zip(sides, names, strict=True))
        seen += [(a, b, pair.counts.sqrt() * has_photos[a]) for a, b in ((one, other), (other, one))]
    edges, shares = [], []
    for kind, total in (alike, 1), (seen, _PARTNERS_WEIGHT):
        senders, receivers, weights = (torch.cat(parts) for parts in zip(*kind, strict=True))
        edges.append(torch.stack([senders, receivers])[:, weights > 0])
        shares.append((total * weights / scatter(weights, receivers, dim_size=starts[-1])[receivers])[weights > 0])
    return Data(x=torch.cat(list(words)), edge_index=torch.cat(edges, dim=1), edge_attr=torch.cat(shares))


class _NeighbourMean(MeanGCNConv):
    """A ``GCNConv`` without a map of its own, as in LightGCN (He et al., 2020): its input is what is learnt."""

    def __init__(self) -> None:
        super().__init__(1, 1)
        self.lin, self.bias = nn.Identity(), None

    def forward(self, x: Tensor, adjacency: MeanAdjacency) -> Tensor:  # type: ignore[override]
        return self._mean(x, adjacency)


class WeightSharing(nn.Module):
    """Each layer adds to a name's classifier ``strength`` times the weighted mean of its neighbours'."""

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength, self.convs = strength, nn.ModuleList(_NeighbourMean() for _ in range(_LAYERS if strength else 0))

    def forward(self, weights: Tensor, adjacency: MeanAdjacency) -> Tensor:
        """``[N, W]`` -> ``[N, W]``."""
        for conv in self.convs:
            weights = weights.add(conv(weights, adjacency), alpha=self.strength)
        return weights
