"""Batch statistics over a whole team. PyTorch's ``SyncBatchNorm`` runs on GPUs only."""

from typing import Any

import torch
from torch import Tensor, nn

from cocge_pyg.utils.distributed import Team


def share_batch_statistics(network: nn.Module, team: Team) -> None:
    """Make the network's BatchNorm layers normalise as if one process had the whole batch.

    Hooks do it, so that subclasses with an activation of their own and the names of all weights stay as they are.
    """
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) and module.track_running_stats:
            shared = _SharedStatistics(team)
            module.register_forward_pre_hook(shared.before)
            module.register_forward_hook(shared.after)


class _SharedStatistics:
    """Standardises the input itself, and lets the layer do the rest in evaluation mode with neutral statistics."""

    def __init__(self, team: Team) -> None:
        self.team = team
        self.running: tuple[Tensor, Tensor] | None = None

    def before(self, layer: Any, inputs: tuple[Tensor, ...]) -> Tensor | None:
        if not layer.training:
            return None
        x = inputs[0].to(layer.running_mean.dtype)
        axes, shape = [0, *range(2, x.dim())], [1, -1, *[1] * (x.dim() - 2)]
        sums = self.team.differentiable_sum(torch.cat([x.sum(axes), x.new_full((1,), x.numel() // x.shape[1])]))
        count = sums[-1].detach()
        mean = sums[:-1] / count
        centred = x - mean.view(shape)
        variance = self.team.differentiable_sum(centred.square().sum(axes)) / count
        with torch.no_grad():
            layer.num_batches_tracked += 1
            rate = 1 / layer.num_batches_tracked if layer.momentum is None else layer.momentum
            self.running = (
                layer.running_mean.lerp_(mean, rate),
                layer.running_var.lerp_(variance * count / (count - 1), rate),
            )
        layer.running_mean, layer.running_var = torch.zeros_like(mean), torch.full_like(mean, 1 - layer.eps)
        layer.training = False
        standardised: Tensor = centred * (variance + layer.eps).rsqrt().view(shape)
        return standardised

    def after(self, layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if self.running is not None:
            (layer.running_mean, layer.running_var), self.running = self.running, None
            layer.training = True
