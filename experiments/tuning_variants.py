"""Other ways to tune DINOv2's last blocks than the preset accurate's, which ``tuning_search.py`` compares."""

import math
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cocge_pyg import Config
from cocge_pyg.models import CompositionModel

_WARM_UP, _WEIGHT_DECAY, _IMAGES_AT_ONCE = 0.15, 0.01, 8

# The tokens [N, T, C] after some block, and the features [N, F] of the frozen backbone.
View = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Variant:
    """``rank`` is that of the adapters that learn in place of the blocks, and ``rate`` multiplies ``tune_lr``."""

    blocks: int = 3
    patches: float = 0.5
    rank: int = 0
    flip: bool = False
    queries: bool = False
    rate: float = 1.0
    seed: int = 0


def mean_token(tokens: Tensor) -> Tensor:
    return F.layer_norm(tokens, tokens.shape[2:]).mean(dim=1)


class Adapted(nn.Module):
    """A frozen linear layer, plus a product of two narrow matrices that starts at zero."""

    def __init__(self, frozen: nn.Linear, rank: int) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, rank, bias=False)
        self.up = nn.Linear(rank, frozen.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, rows: Tensor) -> Any:
        return self.frozen(rows) + self.up(self.down(rows))


class FactorQuery(nn.Module):
    """One factor's learnt query attends over the patches ``[B, P, C]``, and adds to that factor's logits."""

    def __init__(self, width: int, names: int) -> None:
        super().__init__()
        self.query, self.logits = nn.Parameter(torch.zeros(width)), nn.Linear(width, names, bias=False)
        nn.init.zeros_(self.logits.weight)

    def forward(self, patches: Tensor) -> Any:
        attention = (patches @ self.query).softmax(dim=1)
        return self.logits((attention[..., None] * patches).sum(dim=1))


class LastBlocks(nn.Module):
    """From a :data:`View` to the features, followed by what the queries add to the states' and objects' logits."""

    def __init__(self, dino: Any, pooled_layers: list[int], shape: tuple[int, ...], variant: Variant) -> None:
        super().__init__()
        self.cut, self.pooled_layers = len(dino.encoder.layer) - variant.blocks, pooled_layers
        self.blocks, self.norm = deepcopy(dino.encoder.layer[self.cut :]), deepcopy(dino.layernorm)
        self.requires_grad_(not variant.rank)
        for parent in [*self.blocks.modules()] if variant.rank else ():
            for name, child in parent.named_children():
                if isinstance(child, nn.Linear):
                    setattr(parent, name, Adapted(child, variant.rank))
        width = dino.config.hidden_size
        self.queries = nn.ModuleList(FactorQuery(width, names) for names in shape).requires_grad_(variant.queries)
        self.eval()

    def forward(self, tokens: Tensor, frozen: Tensor) -> Tensor:
        tokens = tokens.float()
        means = dict(zip(self.pooled_layers, frozen.split(tokens.shape[2], dim=1)[1:], strict=True))
        for layer, block in enumerate(self.blocks, self.cut + 1):
            tokens = block(tokens)
            if layer in means:
                means[layer] = mean_token(tokens)
        patches = F.layer_norm(tokens[:, 1:], tokens.shape[2:])
        return torch.cat([self.norm(tokens[:, 0]), *means.values(), *(query(patches) for query in self.queries)], dim=1)

    @torch.no_grad()
    def outputs(self, views: list[View]) -> Tensor:
        """The mean over the ``views``, with all patches."""
        batches = [zip(*(part.split(_IMAGES_AT_ONCE) for part in view), strict=True) for view in views]
        return torch.stack([torch.cat([self(*batch) for batch in view]) for view in batches]).mean(dim=0)


class Head(CompositionModel):
    """A copy of a trained model, which takes the outputs of :class:`LastBlocks`."""

    def __init__(self, model: CompositionModel) -> None:
        super().__init__(model.space)
        self.model = deepcopy(model)

    def scorer(self, features: Tensor) -> Any:
        states, objects = self.space.shape
        features, of_states, of_objects = features.tensor_split([-states - objects, -objects], dim=1)
        scores = self.model.scorer(features)
        return lambda ids: scores(ids) + of_states[:, ids // objects] + of_objects[:, ids % objects]

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.scorer(features)(self.space.pair_ids), labels)


def tune(blocks: LastBlocks, head: Head, views: list[View], labels: Tensor, variant: Variant, config: Config) -> None:
    """With the optimiser and the schedule of the preset. Each batch shows one of the ``views``."""
    groups = [
        {"params": [*blocks.blocks.parameters(), *blocks.norm.parameters()], "lr": variant.rate * config.tune_lr},
        {"params": [*head.parameters(), *blocks.queries.parameters()], "lr": config.tune_head_lr},
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)
    order = torch.Generator().manual_seed(variant.seed)
    epochs = [torch.randperm(len(labels), generator=order) for _ in range(config.tune_epochs)]
    batches = [batch for epoch in epochs for batch in epoch.split(config.tune_batch_size)]
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _rate_share((step + 0.5) / len(batches)))
    head.train()
    for step, rows in enumerate(batches):
        tokens, frozen = (part[rows] for part in views[step % len(views)])
        draws = torch.rand(tokens.shape[:2]).index_fill(1, torch.tensor(0), -1)  # The class token always stays.
        kept = draws.argsort(dim=1)[:, : 1 + math.ceil(variant.patches * (tokens.shape[1] - 1))]
        optimizer.zero_grad()
        head.loss(blocks(tokens.take_along_dim(kept[..., None], dim=1), frozen), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    head.eval()


def _rate_share(done: float) -> float:
    return done / _WARM_UP if done < _WARM_UP else (1 + math.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2
