"""A classifier whose classes share strength through their names' word vectors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.utils import scatter


class WordClassifier(nn.Module):
    """A class's weights are its own row plus a map, which all classes share, of its word vector.

    A rare class so starts from what was learnt for classes with like names.

    Args:
        width: Of the input.
        words: ``[N, D]``, centred unit vectors.
        word_weight: Multiplies the shared part. At 0 this is a plain linear layer.
    """

    words: Tensor

    def __init__(self, width: int, words: Tensor, word_weight: float) -> None:
        super().__init__()
        self.word_weight = word_weight
        self.own = nn.Linear(width, len(words))
        self.shared = nn.Linear(words.shape[1], width, bias=False) if word_weight else None
        self.register_buffer("words", words.detach().to(self.own.weight, copy=True), persistent=False)

    def forward(self, hidden: Tensor) -> Tensor:
        """``[B, W]`` -> ``[B, N]``."""
        logits: Tensor = self.own(hidden)
        if self.shared is None:
            return logits
        return torch.addmm(logits, hidden @ self.shared.weight, self.words.T, alpha=self.word_weight)


def with_relatives(words: Tensor, edge_index: Tensor) -> Tensor:
    """Unit vectors ``[N, D]``, each moved halfway to the mean of those that it receives from along ``[2, E]``."""
    sources, targets = edge_index
    return F.normalize(words + scatter(words[sources], targets, dim_size=len(words), reduce="mean"), dim=1)
