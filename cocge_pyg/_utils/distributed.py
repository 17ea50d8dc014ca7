"""Work shared between the processes of ``torchrun``. With one process every call is the identity."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from cocge_pyg.errors import CocgeError, reason

T = TypeVar("T")


class PeerLostError(CocgeError):
    """Another process of the job is gone."""


@contextmanager
def _collective() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise PeerLostError(
            f"Lost another process of this job ({reason(error)}). Run the same command with --resume."
        ) from error


@dataclass(frozen=True)
class Team:
    """This process's place among those that work on one job."""

    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This process's part of the work."""
        return items[self.rank :: self.size]

    def sum_(self, tensors: Iterable[Tensor]) -> None:
        """Replace tensors of one dtype by their sums over the team, in one message."""
        parts = list(tensors) if self.size > 1 else []
        if parts:
            flat = torch.cat([part.flatten() for part in parts]).to(self.device)
            with _collective():
                dist.all_reduce(flat)
            for part, total in zip(parts, flat.split([part.numel() for part in parts]), strict=True):
                part.copy_(total.view(part.shape))

    def stack(self, tensor: Tensor) -> Tensor:
        """``[...]`` -> ``[size, ...]``: every process's tensor, in the order of their ranks."""
        if self.size == 1:
            return tensor[None]
        mine = tensor.to(self.device).contiguous()
        parts = [torch.empty_like(mine) for _ in range(self.size)]
        with _collective():
            dist.all_gather(parts, mine)
        return torch.stack(parts).to(tensor.device)

    def follow_leader_(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite tensors with the leader's."""
        if self.size > 1:
            with _collective():
                for tensor in tensors:
                    dist.broadcast(tensor, 0)

    def leaders_bytes(self, content: bytes) -> bytes:
        """The leader's ``content``, so that machines need no common disk. Bytes, since objects would be pickled."""
        if self.size == 1:
            return content
        length = int(self.stack(torch.tensor(len(content)))[0])
        if length == 0:
            return b""
        buffer = torch.frombuffer(bytearray(content if self.leads else length), dtype=torch.uint8).to(self.device)
        self.follow_leader_([buffer])
        return buffer.cpu().numpy().tobytes()

    def differentiable_sum(self, tensor: Tensor) -> Tensor:
        """The sum over the team, whose gradient is the sum of the processes' gradients."""
        total: Tensor = _Sum.apply(tensor, self)
        return total


ALONE = Team()


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, team: Team) -> Tensor:
        ctx.team = team
        total = tensor.clone()
        team.sum_([total])
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.team.differentiable_sum(gradient), None


def choose_device(name: str) -> torch.device:
    """``auto`` is CUDA where there is one. Under ``torchrun`` each process takes its own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise CocgeError(f"Unknown device {name!r}. Give auto, cpu, cuda or cuda:N.") from error
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise CocgeError(f"The device {name!r} is not supported. Give auto, cpu, cuda or cuda:N.")
    index = int(os.environ.get("LOCAL_RANK", "0")) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise CocgeError(
            f"There is no device cuda:{index}: PyTorch finds {torch.cuda.device_count()} GPUs. Use --device cpu."
        )
    return torch.device("cuda", index)


@contextmanager
def join_team(device_name: str) -> Iterator[Team]:
    """Join the job that ``torchrun`` started, or the caller's own process group, if there is one."""
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    starts = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not dist.is_initialized()
    if starts:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        joined = dist.is_available() and dist.is_initialized()
        yield Team(dist.get_rank(), dist.get_world_size(), device) if joined else Team(device=device)
    finally:
        if starts:
            dist.destroy_process_group()
