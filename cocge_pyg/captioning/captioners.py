"""The FC and the attention captioner (Rennie, Marcheret, Mroueh, Ross and Goel, CVPR 2017), behind one step."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from cocge_pyg.nn.dropout import Dropout

State = tuple[Tensor, ...]


class MaxoutCell(nn.Module):
    """An LSTM cell whose candidate is the larger of two linear maps."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.maps = nn.Linear(2 * width, 5 * width)

    def forward(self, x: Tensor, hidden: Tensor, memory: Tensor, context: Tensor | None = None) -> State:
        """All ``[B, W]``, but ``context [B, 2W]``, which only the candidate sees."""
        gates, halves = self.maps(torch.cat([x, hidden], dim=1)).split([3 * x.shape[1], 2 * x.shape[1]], dim=1)
        write, keep, show = gates.sigmoid().chunk(3, dim=1)
        candidate = torch.maximum(*(halves if context is None else halves + context).chunk(2, dim=1))
        memory = keep * memory + write * candidate
        return show * memory.tanh(), memory


class Captioner(nn.Module, ABC):
    """Reads ``features [B, 1 + R, F]``: the whole image's, then its regions'. Every part of a state is ``[B, ...]``."""

    def __init__(self, tokens: int, width: int, dropout: float) -> None:
        super().__init__()
        self.start = tokens
        self.words = nn.Embedding(tokens + 1, width)
        self.cell = MaxoutCell(width)
        self.dropout = Dropout(dropout)
        self.output = nn.Linear(width, tokens)

    @abstractmethod
    def begin(self, features: Tensor) -> State:
        """The state before the start token."""

    @abstractmethod
    def step(self, tokens: Tensor, state: State) -> State:
        """Feed ``tokens [B]``. The new state's first part is the hidden one."""

    def log_probabilities(self, hidden: Tensor) -> Tensor:
        """Of the next token: ``[..., W]`` -> ``[..., V]``."""
        logits: Tensor = self.output(self.dropout(hidden))
        return logits.log_softmax(dim=-1)


class FCCaptioner(Captioner):
    """The image is the first input, and is not seen again."""

    def __init__(self, feature_dim: int, tokens: int, *, width: int, dropout: float) -> None:
        super().__init__(tokens, width, dropout)
        self.image = nn.Linear(feature_dim, width)
        nn.init.uniform_(self.words.weight, -0.1, 0.1)

    def begin(self, features: Tensor) -> State:
        x = self.image(features[:, 0])
        state: State = self.cell(x, torch.zeros_like(x), torch.zeros_like(x))
        return state

    def step(self, tokens: Tensor, state: State) -> State:
        after: State = self.cell(self.words(tokens), *state)
        return after


class AttentionCaptioner(Captioner):
    """Att2in: each step adds a weighted mean of the regions to the cell's candidate. Regions of zeros are padding."""

    def __init__(self, feature_dim: int, tokens: int, *, width: int, dropout: float) -> None:
        super().__init__(tokens, width, dropout)
        self.regions = nn.Linear(feature_dim, width)
        self.key, self.query = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.relevance = nn.Linear(width, 1, bias=False)
        self.context = nn.Linear(width, 2 * width, bias=False)

    def begin(self, features: Tensor) -> State:
        regions = self.dropout(self.regions(features[:, 1:]).relu())
        zeros = regions.new_zeros(len(regions), regions.shape[2])
        return zeros, zeros, regions, self.key(regions), (features[:, 1:] == 0).all(dim=2)

    def step(self, tokens: Tensor, state: State) -> State:
        hidden, memory, regions, keys, padding = state
        relevance = self.relevance((keys + self.query(hidden)[:, None]).tanh())[..., 0]
        # The lowest finite number, so that an image with nothing but padding gives no NaN.
        weights = relevance.masked_fill(padding, torch.finfo(relevance.dtype).min).softmax(dim=1)
        context = self.context((weights[:, None] @ regions)[:, 0])
        return *self.cell(self.dropout(self.words(tokens).relu()), hidden, memory, context), regions, keys, padding
