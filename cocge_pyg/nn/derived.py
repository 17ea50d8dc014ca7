"""A module that remembers what it derives from its buffers."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import nn

T = TypeVar("T")


class DerivingModule(nn.Module):
    """Keeps values such as an adjacency between steps, and forgets them when it is loaded, moved or copied."""

    def __init__(self) -> None:
        super().__init__()
        self._derived: dict[str, object] = {}

    def derived(self, name: str, make: Callable[[], T]) -> T:
        if name not in self._derived:
            # A value first needed in evaluation must still be fit for a later backward pass.
            with torch.inference_mode(False), torch.no_grad():
                self._derived[name] = make()
        return cast(T, self._derived[name])

    def forget(self) -> None:
        self._derived.clear()

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self.forget()
        return super()._apply(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.forget()
        super()._load_from_state_dict(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_derived": {}}
