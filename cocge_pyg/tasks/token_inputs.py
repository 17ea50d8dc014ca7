"""Feed a split to a model through the backbone's last blocks, from the cached tokens of the frozen ones."""

from collections.abc import Iterator, Sequence
from copy import copy

import torch
from torch import Tensor

from cocge_pyg.config.settings import Config
from cocge_pyg.encoders.blocks import LastBlocks
from cocge_pyg.encoders.tokens import StoredTokens
from cocge_pyg.utils.distributed import Team

# On a CPU, larger activations get fresh pages from the system each time, which takes a third of the time.
_TOKENS_AT_ONCE = {"cpu": 1024}


class TokenInputs:
    """A team's processes each run the blocks on their part of a batch, and all get the whole batch's features."""

    def __init__(self, stored: StoredTokens, blocks: LastBlocks, config: Config, team: Team) -> None:
        self.stored, self.blocks, self.team, self.rows = stored, blocks, team, range(len(stored))
        self.patches, self.half_dtype = 1 - config.tune_patch_dropout, config.execution().half_dtype

    def batches(self, rows: Sequence[Tensor], seed: int) -> Iterator[Tensor]:
        generator, mine = torch.Generator().manual_seed(seed), slice(self.team.rank, None, self.team.size)
        drops = self.patches < 1 and self.blocks.takes_some_tokens()
        for batch in rows:
            given = self.stored[batch[mine].tolist()]
            if drops:  # Drawn for the whole batch, so that the size of the team changes nothing.
                kept = self.blocks.some_tokens(len(batch), self.patches, generator)[mine]
                given = given._replace(tokens=given.tokens.take_along_dim(kept[..., None], dim=1))
            with torch.autocast(self.team.device.type, self.half_dtype, enabled=self.half_dtype is not None):
                features = self.blocks(given)
            yield self.team.interleave(features, len(batch))

    @torch.no_grad()
    def all_features(self) -> Tensor:
        features = torch.zeros(len(self.rows), self.blocks.backbone.width)
        size = max(1, _TOKENS_AT_ONCE.get(self.team.device.type, 16_384) // self.blocks.shape[0])
        for start in self.team.share(range(0, len(self.rows), size)):
            features[start : start + size] = self.blocks(self.stored[self.rows[start : start + size]])
        self.team.sum_([features])
        return features.to(self.team.device)

    def fixed_features(self) -> None:
        return None

    def sample(self, most: int) -> "TokenInputs":
        part = copy(self)
        part.rows = self.rows[:: 1 + (len(self.rows) - 1) // most]
        return part
