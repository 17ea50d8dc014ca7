"""Work shared between the processes of ``torchrun``. With one process every call is the identity."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.utils.devices import choose_device

T = TypeVar("T")

# A machine whose cache has the features waits for one that must extract them all.
_LONGEST_WAIT = timedelta(days=1)
# Gloo raises a plain RuntimeError for everything, and NCCL one class, so only the text tells a lost peer from a bug.
_LOST_PEER = re.compile(
    r"connection (closed|reset|refused)|broken pipe|socket (unexpectedly )?closed|timed out"
    r"|remote process exit|ncclRemoteError",
    re.IGNORECASE,
)


class PeerLostError(CocgeError):
    """Another process of the job is gone."""


@contextmanager
def _collective() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, dist.DistNetworkError) or _LOST_PEER.search(str(error))):
            raise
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

    def concatenate(self, rows: Tensor) -> Tensor:
        """Every process's ``rows [N, ...]``, in the order of their ranks. N may differ between them."""
        if self.size == 1:
            return rows
        counts = self.stack(torch.tensor(len(rows))).tolist()
        padded = torch.cat([rows, rows.new_zeros(max(1, *counts) - len(rows), *rows.shape[1:])])
        return torch.cat([part[:count] for part, count in zip(self.stack(padded), counts, strict=True)])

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

    def interleave(self, mine: Tensor, total: int) -> Tensor:
        """The ``total`` rows of which each process has its :meth:`share`. All must then compute the same loss."""
        whole: Tensor = mine if self.size == 1 else _Interleave.apply(mine, total, self)
        return whole


ALONE = Team()


class _Interleave(torch.autograd.Function):
    """With the same loss everywhere, the gradient of a process's own rows needs no exchange."""

    @staticmethod
    def forward(ctx: Any, mine: Tensor, total: int, team: Team) -> Tensor:
        ctx.rows = slice(team.rank, None, team.size)
        whole = mine.new_zeros(total, mine.shape[1])
        whole[ctx.rows] = mine
        team.sum_([whole])
        return whole

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient[ctx.rows], None, None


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


def current_team() -> Team:
    """The default process group that the caller has set up, or this process alone."""
    if not (dist.is_available() and dist.is_initialized()):
        return ALONE
    on_gpu = "nccl" in dist.get_backend() and "gloo" not in dist.get_backend()
    device = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
    return Team(dist.get_rank(), dist.get_world_size(), device)


@contextmanager
def join_team(device_name: str) -> Iterator[Team]:
    """Join the job that ``torchrun`` started, or the caller's own process group, if there is one."""
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    starts = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not dist.is_initialized()
    if starts:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_LONGEST_WAIT)
    try:
        joined = dist.is_available() and dist.is_initialized()
        yield Team(dist.get_rank(), dist.get_world_size(), device) if joined else Team(device=device)
    finally:
        if starts:
            dist.destroy_process_group()
