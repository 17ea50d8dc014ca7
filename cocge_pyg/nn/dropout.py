"""Dropout that takes four mask entries from each random number.

On a CPU, PyTorch's draws one number an entry, on one thread, which is a sixth of a small model's step.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LEVELS = 2**16


def dropout(x: Tensor, rate: float, training: bool = True) -> Tensor:
    """As ``F.dropout``. On a CPU the rate is rounded to a multiple of 1 / 65,536."""
    if not training or rate == 0:
        return x
    dropped = round(rate * _LEVELS)
    if x.device.type != "cpu" or not 0 < dropped < _LEVELS:
        return F.dropout(x, rate)
    bits = torch.empty((x.numel() + 3) // 4, dtype=torch.long, device=x.device).random_(-(2**63), None)
    keep = bits.view(torch.int16)[: x.numel()].view(x.shape) >= dropped - _LEVELS // 2
    mask = keep.to(x.dtype).mul_(_LEVELS / (_LEVELS - dropped))
    return x * mask if x.requires_grad else mask.mul_(x)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)
