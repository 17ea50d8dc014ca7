"""Maximum likelihood, and REINFORCE on a reward."""

from collections.abc import Callable

import torch
from torch import Tensor

from cocge_pyg.captioning.captioners import Captioner
from cocge_pyg.captioning.cider import CiderD
from cocge_pyg.captioning.decoding import greedy, log_likelihood, sample
from cocge_pyg.captioning.judge import Judge, contrastive_loss
from cocge_pyg.captioning.tokens import token_mask


def likelihood_loss(model: Captioner, features: Tensor, captions: Tensor, own_words: float = 0.0) -> Tensor:
    """The mean over the batch's tokens."""
    return -log_likelihood(model, features, captions, own_words).sum() / token_mask(captions).sum()


def self_critical_loss(
    model: Captioner, features: Tensor, reward: Callable[[Tensor], Tensor], max_words: int
) -> Tensor:
    """Push each sample up by its reward over that of the greedy caption. ``reward`` maps ``[B, T]`` to ``[B]``."""
    was_training = model.training
    baseline = greedy(model.eval(), features, max_words)
    captions, log_probabilities = sample(model.train(was_training), features, max_words)
    with torch.no_grad():
        advantage = (reward(captions) - reward(baseline)).to(log_probabilities)
    return -(advantage * log_probabilities).sum() / token_mask(captions).sum()


def leave_one_out_loss(
    model: Captioner, features: Tensor, reward: Callable[[Tensor], Tensor], max_words: int, samples: int
) -> Tensor:
    """Push each of an image's samples up by its reward over the others' mean. They are drawn without dropout.

    Until a captioner is sure of itself, its greedy caption is far better than its samples, and so a noisy baseline.
    """
    was_training = model.training
    captions, log_probabilities = sample(model.eval(), features.repeat(samples, 1, 1), max_words)
    model.train(was_training)
    with torch.no_grad():
        rewards = torch.stack([reward(part) for part in captions.chunk(samples)]).to(log_probabilities)
        advantage = (rewards - rewards.mean(dim=0)).flatten() * samples / (samples - 1)
    return -(advantage * log_probabilities).sum() / token_mask(captions).sum()


@torch.no_grad()
def caption_reward(
    captions: Tensor,
    *,
    images: Tensor,
    features: Tensor,
    cider: CiderD | None,
    judge: Judge,
    disc_weight: float,
    margin: float,
) -> Tensor:
    """``[B]``: CIDEr-D, if it is given, less the judge's hinge against the batch's other captions and images."""
    reward = features.new_zeros(len(captions)) if cider is None else cider(captions, images).to(features)
    return reward - disc_weight * contrastive_loss(judge(features, captions), margin) if disc_weight else reward
