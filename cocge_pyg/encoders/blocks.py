"""A vision transformer cut in two: the blocks that stay frozen, and the last ones, which run from their tokens."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cocge_pyg.encoders._engines import QuickKernels
from cocge_pyg.encoders.backbone import Backbone
from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.storage import fingerprint


class Tokens(NamedTuple):
    """All that the frozen blocks add to some images' features.

    Attributes:
        tokens: ``[N, T, C]``, the last frozen block's output.
        means: ``[N, E]``, the features that ``pooled_layers`` takes from frozen blocks.
    """

    tokens: Tensor
    means: Tensor


class LastBlocks:
    """The last ``count`` blocks of a backbone and all that follows them, as a function of :class:`Tokens`.

    It runs the backbone's own ``forward`` with the frozen blocks skipped, so it needs to know no library's layout.

    Attributes:
        weights: Those that come after the cut, by their names in the backbone.
        shape: ``(T, C)``, of one image's tokens.
    """

    def __init__(self, backbone: Backbone, count: int) -> None:
        self.backbone, self._kernels = backbone.eval(), QuickKernels()
        blocks = _blocks(backbone)
        side, noise = backbone.preprocessing.crop, torch.Generator().manual_seed(0)
        pixels = torch.randint(256, (2, side, side, 3), dtype=torch.uint8, generator=noise).to(backbone.device)
        self._frozen = blocks[: max(1, len(blocks) - count)]
        with torch.no_grad(), self.listening() as heard:
            features = backbone(pixels)
        if len(heard) != 1 or heard[0].dim() != 3:
            raise _no_transformer(backbone)
        if count >= len(blocks):
            raise CocgeError(
                f"tune_blocks is {count}, and {backbone.name} has {len(blocks)} blocks, of which the first must stay "
                "frozen. Give a lower number, or train all of it with --finetune."
            )
        self.shape = heard[0].shape[1], heard[0].shape[2]
        layers = torch.tensor(backbone.architecture.get("pooled_layers", []), dtype=torch.long)
        is_frozen = (layers <= len(self._frozen)).repeat_interleave(self.shape[1])
        self._frozen_columns = is_frozen.nonzero()[:, 0] + backbone.width - len(is_frozen)
        self._probe = self.cut(heard[0], features)
        self.weights = self._weights_after_cut(features)

    @contextmanager
    def listening(self) -> Iterator[list[Tensor]]:
        """A list that gains the tokens at the cut whenever the whole backbone runs."""
        heard: list[Tensor] = []

        def listen(_: nn.Module, __: object, output: Any) -> None:
            self._gives_tuples = isinstance(output, tuple)
            heard.append((output[0] if self._gives_tuples else output).clone())

        with self._frozen[-1].register_forward_hook(listen):
            yield heard

    def cut(self, tokens: Tensor, features: Tensor) -> Tokens:
        """From what :meth:`listening` heard, and the ``features [N, width]`` of the same images."""
        return Tokens(tokens, features[:, self._frozen_columns.to(features.device)])

    @property
    def bytes_an_image(self) -> int:
        """With the tokens in float16."""
        return 2 * math.prod(self.shape) + 4 * len(self._frozen_columns)

    def __call__(self, given: Tokens) -> Tensor:
        """Features ``[N, width]``, on the backbone's device."""
        device, side = self.backbone.device, self.backbone.preprocessing.crop
        tokens, means = given.tokens.to(device).float(), given.means.to(device)
        blank = torch.zeros(len(tokens), side, side, 3, dtype=torch.uint8, device=device)
        with self._skipping((tokens,) if self._gives_tuples else tokens), self._kernels:
            features: Tensor = self.backbone(blank).float()
        return features.index_copy(1, self._frozen_columns.to(device), means)

    def fingerprint(self) -> str:
        """It does not change as the last blocks learn, so every run of the same cut shares the tokens."""
        backbone, lasting = self.backbone, self.backbone.lasting_names()
        frozen = {lasting[name]: value for name, value in backbone.state_dict().items() if name not in self.weights}
        return fingerprint(frozen, [*backbone._identity(), len(self._frozen)])

    def some_tokens(self, count: int, share: float, generator: torch.Generator) -> Tensor:
        """``[count, K]``: for each image the class and register tokens, and a random ``share`` of its patches."""
        patches = math.isqrt(self.shape[0]) ** 2
        others = self.shape[0] - patches
        drawn = torch.rand(count, patches, generator=generator).argsort(dim=1)[:, : math.ceil(share * patches)]
        return torch.cat([torch.arange(others).expand(count, -1), others + drawn], dim=1)

    @torch.no_grad()
    def takes_some_tokens(self) -> bool:
        """Blocks with rotary or relative positions need every patch in its place."""
        tokens, means = self._probe
        order = self.some_tokens(1, 1.0, torch.Generator().manual_seed(0))[0]
        try:
            self(Tokens(tokens[:, order[:-1]], means))
        except (RuntimeError, AssertionError, ValueError):
            return False
        return _agree(self(Tokens(tokens[:, order], means)), self(self._probe))

    @contextmanager
    def _skipping(self, output: object) -> Iterator[None]:
        # The blocks stay where they are, since transformers finds its hidden states by hooks on them.
        for block in self._frozen:
            block.forward = lambda *_, **__: output
        try:
            yield
        finally:
            for block in self._frozen:
                del block.forward

    def _weights_after_cut(self, expected: Tensor) -> dict[str, nn.Parameter]:
        weights = dict(self.backbone.requires_grad_().named_parameters())
        with torch.enable_grad():
            features = self(self._probe)
            gradients = torch.autograd.grad(features.sum(), list(weights.values()), allow_unused=True)
        if not _agree(features, expected):
            raise _no_transformer(self.backbone)
        for weight, gradient in zip(weights.values(), gradients, strict=True):
            weight.requires_grad_(gradient is not None)
        return {name: weight for name, weight in weights.items() if weight.requires_grad}


def _blocks(backbone: Backbone) -> list[nn.Module]:
    """The longest row of modules of one class."""
    rows = [
        list(module)
        for module in backbone.modules()
        if isinstance(module, nn.ModuleList | nn.Sequential) and len(set(map(type, module))) == 1
    ]
    if not rows:
        raise _no_transformer(backbone)
    return max(rows, key=lambda row: sum(weight.numel() for block in row for weight in block.parameters()))


def _agree(found: Tensor, expected: Tensor) -> bool:
    return found.shape == expected.shape and bool((found - expected).abs().max() <= 1e-3 * expected.abs().max())


def _no_transformer(backbone: Backbone) -> CocgeError:
    return CocgeError(
        f"tune_blocks needs a plain vision transformer, such as facebook/dinov2-small, and {backbone.name} is none. "
        "Choose another --backbone, or use --tune-blocks 0, with --finetune to train all of it."
    )
