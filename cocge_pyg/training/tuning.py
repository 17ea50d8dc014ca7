"""The second stage of a run with ``tune_blocks``: the backbone's last blocks learn together with the trained model."""

import math

import torch
from torch import nn

from cocge_pyg.encoders.blocks import LastBlocks
from cocge_pyg.store.checkpoint import Checkpoint
from cocge_pyg.training.optimisation import Trainer
from cocge_pyg.utils.distributed import Team

_WARM_UP = 0.15
_WEIGHT_DECAY = 0.01


class Tuner(Trainer):
    """AdamW, whose rates rise and then fall to zero over the ``tune_epochs`` that follow the epoch ``after``."""

    def __init__(self, checkpoint: Checkpoint, blocks: LastBlocks, team: Team, after: int) -> None:
        self._blocks, self._after = blocks, after
        super().__init__(checkpoint, team)
        self.batch_size, self._rate_setting = self.config.tune_batch_size, "tune_lr"

    def _make_optimizer(self, checkpoint: Checkpoint) -> torch.optim.Optimizer:
        weights, lasting = self._blocks.weights, self._blocks.backbone.lasting_names()
        # The weights and not their modules, which so stay in evaluation mode, as they were when the tokens were made.
        self.learners["backbone"] = nn.ParameterList(weights.values())
        self.backbone_weights = list(weights.values())
        self._backbone_names = {f"backbone.{at}": f"backbone.{lasting[name]}" for at, name in enumerate(weights)}
        groups = self.model.parameter_groups(self.config.tune_head_lr)
        groups.append({"params": self.backbone_weights, "lr": self.config.tune_lr})
        return torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)

    def _rate_share(self, epoch: int, step: int, steps_an_epoch: int) -> float:
        done = (epoch - self._after - 1 + (step + 0.5) / steps_an_epoch) / self.config.tune_epochs
        if done < _WARM_UP:
            return done / _WARM_UP
        return (1 + math.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2
