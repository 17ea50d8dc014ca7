"""What the training labels say about the pairs of two factors."""

import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

from cocge_pyg.core.links import estimate_feasibility, feasibility_is_neutral
from cocge_pyg.core.pair_prior import log_pair_prior, smoothed_log_prior
from cocge_pyg.core.space import CompositionSpace


class PairPrior(nn.Module):
    """The seen pairs' ``counts [K]`` and the feasibility ``rho [S, O]`` of a ``space`` of two factors."""

    rho: Tensor
    counts: Tensor

    def __init__(self, space: CompositionSpace) -> None:
        super().__init__()
        self.space = space
        self.register_buffer("rho", space.seen_mask.view(space.shape).float())
        self.register_buffer("counts", torch.ones(len(space.seen_ids)))

    def predict_links(self, state_features: Tensor, object_features: Tensor) -> None:
        self.rho.copy_(estimate_feasibility(self.space, state_features, object_features, self.counts))

    def log_prior(self, rho: Tensor) -> Tensor:
        """``[S, O]`` log probabilities, where ``rho`` is its own feasibility or a user's correction of that."""
        independent = feasibility_is_neutral(self.space, self.rho)
        return log_pair_prior(self.space, self.counts, rho, independent=independent)

    def smoothed_log_prior(self, rho: Tensor, sides: tuple[int, int], is_listed: bool) -> Tensor:
        independent = feasibility_is_neutral(self.space, self.rho)
        return smoothed_log_prior(self.space, self.counts, rho, sides, independent=independent, is_listed=is_listed)

    def dependence(self) -> float:
        """The two factors' mutual information, less Miller and Madow's estimate of what chance adds to it."""
        counts = self.counts.cpu().clamp(min=1)

        def entropy(sizes: Tensor) -> float:
            shares = sizes[sizes > 0] / sizes.sum()
            return float((len(shares) - 1) / (2 * sizes.sum().clamp(min=1)) - (shares * shares.log()).sum())

        sides = (scatter(counts, names) for names in self.space.factorize(self.space.seen_ids))
        return sum(map(entropy, sides)) - entropy(counts)
