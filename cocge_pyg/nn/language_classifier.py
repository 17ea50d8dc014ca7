"""A classifier that starts from a vision-language encoder's text vectors, and learns only what they lack."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# About the scale that SigLIP and CLIP have learnt for their cosines.
_COSINE_SCALE = 100.0
_GAIN_PENALTY = 10.0
# More rounds would let the commonest names take everything.
_GUESSING_ROUNDS = 2


class LanguageClassifier(nn.Module):
    """A name's logit is a learnt multiple of its text's cosine with the image, plus its own weights, which start at 0.

    Args:
        width: Of the features that its own weights see.
        texts: ``[N, D]``, the vectors of the names' prompts.
        words: ``[N, D]``, the same as centred unit vectors, for link prediction.

    Attributes:
        has_photos: ``[N]``, 1 for the names that training shows. The others stay out of its softmax, which would only
            push them down.
        is_named: ``[N]``, 0 for a name that the model must not know, since a fold has lost its only photos.
        bias: ``[N]``, 0 unless :meth:`guess_shares` has set it.
    """

    texts: Tensor
    words: Tensor
    has_photos: Tensor
    is_named: Tensor
    bias: Tensor

    def __init__(self, width: int, texts: Tensor, words: Tensor) -> None:
        super().__init__()
        self.weight, self.gain = nn.Parameter(torch.zeros(len(texts), width)), nn.Parameter(torch.ones(()))
        self.register_buffer("texts", F.normalize(texts.to(self.weight), dim=1), persistent=False)
        self.register_buffer("words", words.to(self.weight, copy=True), persistent=False)
        self.register_buffer("has_photos", torch.zeros(len(texts)))
        self.register_buffer("is_named", torch.ones(len(texts)))
        self.register_buffer("bias", torch.zeros(len(texts)))

    def forward(self, hidden: Tensor, weight: Tensor) -> Tensor:
        """From ``[B, D + width]``, the centred unit image vector and then the features, to ``[B, N]``.

        ``weight [N, width]`` is its own, with what other names have shared.
        """
        images, features = hidden.split([self.texts.shape[1], self.weight.shape[1]], dim=1)
        logits = F.linear(features, weight, self.bias) + _COSINE_SCALE * self.gain * F.linear(images, self.texts)
        return logits.masked_fill(self.is_named == 0, -math.inf)

    def guess_shares(self, images: Tensor) -> None:
        """Where nothing says how common each name is, take that from the answers for the centred ``images [B, D]``."""
        logits = _COSINE_SCALE * F.linear(images.to(self.texts), self.texts)
        self.bias.zero_()
        for _ in range(_GUESSING_ROUNDS):
            self.bias.copy_(((logits + self.bias).softmax(dim=1).mean(dim=0) * len(self.bias) + 0.5).log())

    def penalty(self, strength: float) -> Tensor:
        """For all training rows together, so that it fades as they grow in number."""
        own = strength * self.weight.shape[1] * self.weight.square().sum()
        return (own + _GAIN_PENALTY * (self.gain - 1).square()) / 2
