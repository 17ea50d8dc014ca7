"""Choose the hard mask's threshold on validation data."""

from collections.abc import Callable

import torch
from torch import Tensor

from cocge_pyg.core.protocol import sweep
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.core.topk import RunningTopK
from cocge_pyg.utils.distributed import ALONE, Team


@torch.no_grad()
def best_threshold(
    space: CompositionSpace,
    rho: Tensor,
    scorer: Callable[[Tensor], Tensor],
    target: Tensor,
    candidates: Tensor | None = None,
    *,
    steps: int = 50,
    team: Team = ALONE,
) -> float:
    """The threshold with the best top-1 AUC, of ``steps`` even ones from the least to the greatest unseen rho.

    Lowering the threshold only adds pairs, so all steps together score each pair once. A tie goes to the lower one.

    Args:
        rho: ``[S, O]``.
        scorer: Maps pair ids ``[T]`` to the validation samples' scores ``[N, T]``.
        target: ``[N]`` pair ids.
        candidates: ``[S * O]`` bool; by default the space's pairs.
    """
    device = target.device
    seen_mask, rho = space.seen_mask.to(device), rho.flatten().to(device)
    allowed = (space.mask(space.pair_ids) if candidates is None else candidates).to(device)
    waiting = (allowed & ~seen_mask).nonzero()[:, 0]
    if len(waiting) == 0:
        return -1.0
    seen, unseen = RunningTopK(len(target), 1, device), RunningTopK(len(target), 1, device)
    seen.scan(scorer, (allowed & seen_mask).nonzero()[:, 0], team)
    outcomes = []
    # The lowest step lies just under the least rho, so that "no mask" is among the choices.
    for threshold in torch.linspace(float(rho[waiting].max()), float(rho[waiting].min()) - 1e-6, steps).tolist():
        passes = rho[waiting] > threshold
        unseen.scan(scorer, waiting[passes], team)
        waiting = waiting[~passes]
        scores, ids = torch.stack([seen.scores, unseen.scores], 1), torch.stack([seen.ids, unseen.ids], 1)
        outcomes.append((sweep(scores.cpu(), ids.cpu(), target.cpu(), seen_mask[target].cpu()).criterion, -threshold))
    return float(-max(outcomes)[1])
