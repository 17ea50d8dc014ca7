"""A module that remembers what it derives from its buffers, for as long as they stay the same."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn

T = TypeVar("T")


class _Entry(NamedTuple):
    value: object
    sources: Sequence[Tensor]  # Held so that no other tensor can get one of their ids.
    stamp: Sequence[tuple[int, int]]


class DerivingModule(nn.Module):
    """Keeps values such as an adjacency between steps.

    They are made anew once one of its own buffers is replaced or written to, as ``AveragedModel`` does, and when the
    module is loaded, moved or copied. PyTorch does not count a write through ``.data``; call :meth:`forget` after one.
    """

    def __init__(self) -> None:
        super().__init__()
        self._derived: dict[str, _Entry] = {}
        self._constants: list[str] = []

    def register_constant(self, name: str, tensor: Tensor) -> None:
        """Keep ``tensor`` as the attribute ``name``, which moves with the module but is not among its buffers.

        This is for ids and masks, which weight averaging would round to other ids, or fail on.
        """
        self._constants.append(name)
        setattr(self, name, tensor)

    def derived(self, name: str, make: Callable[[], T], *sources: Tensor) -> T:
        """The value that ``make()`` gave for ``name``, unless a buffer or one of the other ``sources`` has changed."""
        entry = self._derived.get(name)
        if torch.compiler.is_exporting():  # The tracer's stand-ins for the buffers must not be remembered.
            return make() if entry is None else cast(T, entry.value)
        watched = [*self._countable_buffers(), *sources]
        stamp = [(id(tensor), 0 if tensor.is_inference() else tensor._version) for tensor in watched]
        if entry is None or entry.stamp != stamp:
            # A value first needed in evaluation must still be fit for a later backward pass.
            with torch.inference_mode(False), torch.no_grad():
                entry = self._derived[name] = _Entry(make(), watched, stamp)
        return cast(T, entry.value)

    def forget(self) -> None:
        """Drop all derived values."""
        self._derived.clear()

    def _countable_buffers(self) -> list[Tensor]:
        for name, buffer in self._buffers.items():
            if buffer is not None and buffer.is_inference():  # Such a tensor keeps no count of writes.
                with torch.inference_mode(False):
                    self._buffers[name] = buffer.clone()
        return [buffer for buffer in self._buffers.values() if buffer is not None]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self.forget()
        for name in self._constants:
            setattr(self, name, fn(getattr(self, name)))
        return super()._apply(fn, recurse)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.forget()
        super()._load_from_state_dict(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_derived": {}}
