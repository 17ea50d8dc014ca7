"""A run's stages: two judges, the captioner by maximum likelihood, and its fine-tuning."""

import math
from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.captioning.checkpoint import IMAGES_AT_ONCE, CaptionCheckpoint
from cocge_pyg.captioning.cider import CiderD
from cocge_pyg.captioning.data import CaptionSplit
from cocge_pyg.captioning.decoding import beam_search
from cocge_pyg.captioning.judge import Judge, contrastive_loss, recall_sum, softmax_loss
from cocge_pyg.captioning.look_alikes import LookAlikes
from cocge_pyg.captioning.objectives import caption_reward, leave_one_out_loss, likelihood_loss, self_critical_loss
from cocge_pyg.captioning.stages import Stage
from cocge_pyg.utils.storage import Record

STAGES = ("judge", "second-judge", "mle", "tune")

_DECAY, _JUDGE_DROPOUT = 0.8, 0.3
_OWN_WORDS_STEP, _MOST_OWN_WORDS = 0.05, 0.25
_COMMON = ("max_words", "min_count", "batch_size", "lr", "decay_every", "seed")
_JUDGE = ("judge_width", "judge_word_width", "judge_warmup", "margin")
_MLE = ("captioner", "width", "dropout", "own_words_every")
_REWARD = ("objective", "disc_weight", "judge_loss", "look_alikes")
_TUNE = (*_JUDGE, *_MLE, *_REWARD, "judge_epochs", "mle_epochs", "tune_lr", "samples")


class Examples:
    """A split as tensors. ``features`` stay on the CPU, since they may not fit a GPU."""

    def __init__(self, split: CaptionSplit, features: Tensor, networks: CaptionCheckpoint) -> None:
        self.features, self._networks, captions = features, networks, split.all_captions
        self.tokens = networks.vocabulary.encode(captions, networks.config.max_words).to(networks.mean.device)
        self.counts = torch.tensor(split.counts)
        self._starts = self.counts.cumsum(0) - self.counts
        self.cider = CiderD(networks.vocabulary.with_words_of(captions).encode(captions), split.counts, count_end=True)

    def inputs(self, rows: Tensor) -> Tensor:
        return self._networks.standardised(self.features[rows])

    def one_caption_each(self, rows: Tensor, epoch: int) -> Tensor:
        """An image's captions take turns, so no negative in a batch is a true match."""
        return self.tokens[self._starts[rows] + (rows + epoch) % self.counts[rows]]


class Schedule:
    def __init__(self, networks: CaptionCheckpoint, train: Examples, val: Examples, inputs_digest: str) -> None:
        self.networks, self.config, self.train, self.val = networks, networks.config, train, val
        self.inputs_digest = inputs_digest

    def stages(self) -> Iterator[Stage]:
        yield self._judge("judge", self.networks.judge)
        yield self._judge("second-judge", self.networks.second_judge)
        yield self._mle()
        if self.config.objective != "mle":
            yield self._tune()

    def _recipe(self, names: tuple[str, ...]) -> Record:
        return {name: getattr(self.config, name) for name in (*_COMMON, *names)} | {"inputs": self.inputs_digest}

    def _rate(self, epoch: int) -> float:
        return self.config.lr * _DECAY ** (epoch // self.config.decay_every)

    def _judge(self, name: str, judge: Judge) -> Stage:
        config, train, val = self.config, self.train, self.val
        # The second judge measures, so it stays the paper's whatever judge gives the reward.
        recipe = self._recipe((*_JUDGE, "judge_loss") if judge is self.networks.judge else _JUDGE)

        def loss(epoch: int, rows: Tensor) -> Tensor:
            if recipe.get("judge_loss") == "softmax":
                images = F.dropout(train.inputs(rows)[:, :1], _JUDGE_DROPOUT)
                return softmax_loss(judge(images, train.one_caption_each(rows, epoch)))
            cosines = judge(train.inputs(rows), train.one_caption_each(rows, epoch))
            if epoch >= config.judge_warmup:
                return contrastive_loss(cosines, config.margin).mean()
            # A sum's far larger gradients would stay in Adam's averages, and stall the first epochs after the switch.
            return contrastive_loss(cosines, config.margin, hardest=False).mean() / math.sqrt(len(rows))

        def merit() -> float:
            rows = torch.arange(len(val.features))
            images = torch.cat([judge.embed_images(val.inputs(part)) for part in rows.split(IMAGES_AT_ONCE)])
            captions = torch.cat([judge.embed_captions(part) for part in val.tokens.split(IMAGES_AT_ONCE)])
            return recall_sum(images, captions, rows.repeat_interleave(val.counts).to(images.device))

        return Stage(name, judge, recipe, config.judge_epochs, self._rate, loss, "recall sum", merit)

    def _mle(self) -> Stage:
        config, model, train = self.config, self.networks.mle, self.train

        def loss(epoch: int, rows: Tensor) -> Tensor:
            own_words = min(_MOST_OWN_WORDS, _OWN_WORDS_STEP * (epoch // config.own_words_every))
            return likelihood_loss(model, train.inputs(rows), train.one_caption_each(rows, epoch), own_words)

        merit = partial(self._validation_reward, tuned=False)
        return Stage("mle", model, self._recipe(_MLE), config.mle_epochs, self._rate, loss, "reward", merit)

    def _tune(self) -> Stage:
        config, model, train = self.config, self.networks.captioner, self.train
        with_mle = config.objective == "mle+disc"

        def rate(epoch: int) -> float:
            if config.tune_lr is None:
                return self._rate(config.mle_epochs + epoch)
            return self._rate(epoch) * config.tune_lr / config.lr

        def loss(epoch: int, rows: Tensor) -> Tensor:
            features = train.inputs(rows)
            reward = partial(self._reward, rows, features, None if with_mle else train.cider, tuned=True)
            if config.samples == 1:
                total = self_critical_loss(model, features, reward, config.max_words)
            else:
                total = leave_one_out_loss(model, features, reward, config.max_words, config.samples)
            return total + likelihood_loss(model, features, train.one_caption_each(rows, epoch)) if with_mle else total

        merit = partial(self._validation_reward, tuned=True)
        order = LookAlikes(train.features[:, 0], config.look_alikes).order if config.look_alikes > 1 else None
        return Stage("tune", model, self._recipe(_TUNE), config.tune_epochs, rate, loss, "reward", merit, order)

    def _reward(self, rows: Tensor, features: Tensor, cider: CiderD | None, captions: Tensor, *, tuned: bool) -> Tensor:
        config = self.config
        return caption_reward(
            captions,
            images=rows,
            features=features,
            cider=cider,
            judge=self.networks.judge,
            disc_weight=config.disc_weight if tuned and config.objective.endswith("disc") else 0,
            margin=config.margin,
        )

    def _validation_reward(self, *, tuned: bool) -> float:
        """The greedy captions' CIDEr-D, less the weighted hinge where the objective has it."""
        model, rewards = self.networks.captioner if tuned else self.networks.mle, []
        # Shuffled, as in training: neighbours in a file are often alike.
        order = torch.randperm(len(self.val.features), generator=torch.Generator().manual_seed(0))
        for rows in order.tensor_split(math.ceil(len(order) / self.config.batch_size)):
            features = self.val.inputs(rows)
            captions = beam_search(model, features, self.config.max_words, 1, readable=True)[0][:, 0]
            rewards.append(self._reward(rows, features, self.val.cider, captions, tuned=tuned))
        return float(torch.cat(rewards).mean())
