"""The retrieval model that judges captions: VSE++ (Faghri, Fleet, Kiros and Fidler, BMVC 2018)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cocge_pyg.captioning.tokens import EOS, word_mask

_TEMPERATURE = 0.1


class Judge(nn.Module):
    """Embeds images and captions so that a matching pair has a high cosine."""

    def __init__(self, feature_dim: int, tokens: int, *, width: int, word_width: int) -> None:
        super().__init__()
        self.start = tokens
        self.image = nn.Linear(feature_dim, width)
        self.words = nn.Embedding(tokens + 1, word_width)
        self.reader = nn.GRU(word_width, width, batch_first=True)

    def embed_images(self, features: Tensor) -> Tensor:
        """``[B, 1 + R, F]``, of which it reads the whole image's row -> ``[B, D]``."""
        return F.normalize(self.image(features[:, 0]), dim=1)

    def embed_captions(self, captions: Tensor) -> Tensor:
        """``[B, T]`` -> ``[B, D]``: the state after the start, the words and the end."""
        lengths = word_mask(captions).sum(dim=1)
        framed = F.pad(F.pad(captions[:, : int(lengths.max())], (0, 1), value=EOS), (1, 0), value=self.start)
        states, _ = self.reader(self.words(framed))
        return F.normalize(states[torch.arange(len(states), device=states.device), lengths + 1], dim=1)

    def forward(self, features: Tensor, captions: Tensor) -> Tensor:
        """Cosines ``[images, captions]``."""
        return self.embed_images(features) @ self.embed_captions(captions).T


def contrastive_loss(cosines: Tensor, margin: float, *, hardest: bool = True) -> Tensor:
    """Each matching pair's hinges against the other captions and the other images: ``[B, B]`` -> ``[B]``.

    The ``hardest`` negatives alone make an untrained model collapse to equal scores, so training starts with the sum.
    """
    matching = torch.eye(len(cosines), dtype=torch.bool, device=cosines.device)
    hinges = (margin + torch.stack([cosines, cosines.T]) - cosines.diagonal()[:, None]).relu().masked_fill(matching, 0)
    return (hinges.amax(dim=2) if hardest else hinges.sum(dim=2)).sum(dim=0)


def softmax_loss(cosines: Tensor) -> Tensor:
    """The cross-entropy of finding each image's caption and each caption's image in the batch: ``[B, B]`` -> ``[]``."""
    own = torch.arange(len(cosines), device=cosines.device)
    return F.cross_entropy(torch.cat([cosines, cosines.T]) / _TEMPERATURE, own.repeat(2))


def recall_sum(images: Tensor, captions: Tensor, owner: Tensor) -> float:
    """Recall at 1, 5 and 10 in both directions, summed, in percent. A tie counts against the match.

    Shapes: embeddings ``[N, D]`` and ``[M, D]``, and each caption's image ``[M]``.
    """
    matching = (images[owner] * captions).sum(dim=1)
    best = matching.new_full((len(images),), -1).scatter_reduce(0, owner, matching, "amax")
    captions_ahead, images_ahead = torch.zeros_like(best), []
    for rows in torch.arange(len(captions), device=owner.device).split(1024):
        others = (captions[rows] @ images.T).scatter(1, owner[rows, None], -2) + 1e-6
        captions_ahead += (others >= best).sum(dim=0)
        images_ahead.append((others >= matching[rows, None]).sum(dim=1))
    ranks = captions_ahead, torch.cat(images_ahead)
    return 100 * sum(float((ahead < k).double().mean()) for ahead in ranks for k in (1, 5, 10))
