"""A trained captioner with all that is needed to use it, in one file."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from cocge_pyg import migrations
from cocge_pyg.captioning.captioners import AttentionCaptioner, FCCaptioner
from cocge_pyg.captioning.config import CaptionConfig
from cocge_pyg.captioning.decoding import beam_search
from cocge_pyg.captioning.judge import Judge
from cocge_pyg.captioning.regions import RegionBackbone
from cocge_pyg.captioning.tokens import Vocabulary
from cocge_pyg.encoders import Backbone
from cocge_pyg.store.checkpoint import model_file
from cocge_pyg.utils.seeding import derive_seed, seeded
from cocge_pyg.utils.storage import pack, section, without_places, write_atomically

_KIND, _VERSION = "cocge captioner", 2
IMAGES_AT_ONCE = 128


class CaptionCheckpoint(nn.Module):
    """All the networks of a run.

    Attributes:
        judge: Gives the reward. ``second_judge`` is trained apart, and only evaluates.
        mle: The captioner before fine-tuning, whose captions decide which pairs of images are hard.
        open_words: With ``block_loops``, no caption ends on one of these.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, config: CaptionConfig, vocabulary: Vocabulary, backbone: RegionBackbone, open_words: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.config, self.vocabulary, self.backbone, self.open_words = config, vocabulary, backbone, open_words
        sizes, cpu = (backbone.shape[1], len(vocabulary)), torch.device("cpu")
        self.register_buffer("mean", torch.zeros(backbone.shape))
        self.register_buffer("deviation", torch.ones(backbone.shape))
        with seeded(derive_seed(config.seed, "judges"), cpu):
            self.judge, self.second_judge = (
                Judge(*sizes, width=config.judge_width, word_width=config.judge_word_width) for _ in range(2)
            )
        kind = {"fc": FCCaptioner, "attention": AttentionCaptioner}[config.captioner]
        with seeded(derive_seed(config.seed, "captioner"), cpu):
            self.mle, self.captioner = (kind(*sizes, width=config.width, dropout=config.dropout) for _ in range(2))
        self.eval()

    def measure(self, features: Tensor) -> None:
        """Take the statistics of ``features [N, 1 + R, F]``. Regions share theirs, so that they keep their places."""
        for rows in slice(0, 1), slice(1, None):
            deviation, self.mean[rows] = torch.std_mean(features[:, rows], dim=(0, 1))
            # A channel that hardly moves in training must not explode on a new image.
            self.deviation[rows] = deviation.clamp(min=max(1e-6, 0.1 * float(deviation.mean())))

    def standardised(self, features: Tensor) -> Tensor:
        """The backbone's rows as the networks' input ``[B, 1 + R, F]``, on their device."""
        return (features.to(self.mean).view(-1, *self.mean.shape) - self.mean) / self.deviation

    def captions(self, features: Tensor, *, beam: int | None = None, before_tuning: bool = False) -> Tensor:
        """The best readable caption ``[N, max_words]`` for each of the backbone's rows."""
        parts, width = features.split(IMAGES_AT_ONCE), beam or self.config.beam
        return torch.cat([self.search(self.standardised(part), width, 1, before_tuning)[0][:, 0] for part in parts])

    def search(self, inputs: Tensor, width: int, keep: int, before_tuning: bool = False) -> tuple[Tensor, Tensor]:
        """:func:`beam_search` on standardised ``inputs``, under the run's rules."""
        model = self.mle if before_tuning else self.captioner
        is_open = self.vocabulary.mask(self.open_words).to(inputs.device) if self.config.block_loops else None
        return beam_search(model, inputs, self.config.max_words, width, keep=keep, readable=True, is_open=is_open)

    def save(self, path: Path) -> None:
        settings = without_places(self.config.to_dict(), ["backbone"])
        record = {"config": settings, "words": self.vocabulary.words, "backbone": self.backbone.describe()}
        record["open_words"] = self.open_words
        tensors = _without_backbone(self.state_dict()) | self.backbone.weights(prefix="backbone.")
        write_atomically(path, pack(tensors, record, kind=_KIND, version=_VERSION))

    @classmethod
    def load(cls, path: str | Path) -> "CaptionCheckpoint":
        """From a run folder or its ``model.safetensors``: on the CPU, with no download."""
        cure = "Give the folder of a finished run, or finish it with --resume."
        with model_file(path, kind=_KIND, version=_VERSION, if_missing=cure) as (tensors, record):
            config = CaptionConfig.from_record(record["config"])
            backbone = Backbone.restore(record["backbone"], section(tensors, "backbone."))
            regions = RegionBackbone(backbone, config.grid)
            loaded = cls(config, Vocabulary(record["words"]), regions, migrations.captioner(record)["open_words"])
            loaded.load_state_dict(_without_backbone(tensors) | backbone.state_dict(prefix="backbone."))
        return loaded


def _without_backbone(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: value for name, value in tensors.items() if not name.startswith("backbone.")}
