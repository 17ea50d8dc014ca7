"""Linear layers through oneDNN. PyTorch's own choice is MKL, which leaves half of an AMD processor's width unused."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Without AVX-512, PyTorch's own layers are the quicker ones.
_USABLE = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_KERNEL: Any = getattr(torch.ops.mkldnn, "_linear_pointwise", None) if _USABLE else None


class QuickLinear(TorchFunctionMode):
    """Inside it, float32 linear layers on the CPU use oneDNN, for their gradients too. All else is as it was."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and _KERNEL is not None and len(args) == 3 and _is_plain_layer(*args[:2]):
            return _Linear.apply(*args) if torch.is_grad_enabled() else _product(*args)
        return func(*args, **(kwargs or {}))


def _is_plain_layer(rows: Tensor, weight: Tensor) -> bool:
    floats = rows.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return floats and rows.is_cpu and rows.dim() >= 2 and rows.numel() > 0 and weight.dim() == 2


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # The kernel is quick for a dense weight in either order, and falls back to a very slow loop for any other.
    dense = weight if weight.t().is_contiguous() else weight.contiguous()
    result: Tensor = _KERNEL(rows, dense, bias, "none", [], "")
    return result


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        # The kernel returns a view, which autograd would not let a later layer change in place.
        return _product(rows, weight, bias).detach()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        outputs, inputs = gradient.flatten(0, -2).contiguous(), rows.flatten(0, -2).contiguous()
        of_rows, of_weight, of_bias = ctx.needs_input_grad
        return (
            _product(outputs, weight.t()).view(rows.shape) if of_rows else None,
            _weight_gradient(outputs, inputs) if of_weight else None,
            outputs.sum(dim=0) if of_bias else None,
        )


def _weight_gradient(outputs: Tensor, inputs: Tensor) -> Tensor:
    """The kernel copies a transposed first argument, so that is the narrower one."""
    if outputs.shape[1] <= inputs.shape[1]:
        return _product(outputs.t(), inputs.t())
    return _product(inputs.t(), outputs.t()).t()
