"""What the size of the data means for a captioning run: its default settings, and whether it is enough."""

import logging

from cocge_pyg.captioning.config import CaptionConfig
from cocge_pyg.captioning.data import CaptionSplit
from cocge_pyg.captioning.tokens import Vocabulary

logger = logging.getLogger(__name__)

# Between Flickr8k's 6,000 photos, on which the narrow settings were chosen, and the 113,000 of the paper's COCO.
_IMAGES_FOR_THE_PAPERS_SETTINGS = 50_000
_FEW_IMAGES, _LEAST_COVERAGE = 500, 0.85
_NARROW = CaptionConfig(
    disc_weight=2,
    image_size=168,
    grid=3,
    width=256,
    judge_width=256,
    judge_word_width=128,
    mle_epochs=60,
    tune_epochs=50,
    samples=3,
    lr=2e-3,
    tune_lr=5e-4,
    decay_every=7,
    own_words_every=15,
)


def default_config(images: int, backbone: str) -> CaptionConfig:
    """For that many training ``images``. Another ``backbone`` than the default may not take a smaller image."""
    if images >= _IMAGES_FOR_THE_PAPERS_SETTINGS:
        return CaptionConfig()
    return _NARROW if backbone == _NARROW.backbone else _NARROW.updated(image_size=None)


def warn_if_too_small(train: CaptionSplit, vocabulary: Vocabulary) -> None:
    known, words = set(vocabulary.words), [word for caption in train.all_captions for word in caption]
    coverage = sum(word in known for word in words) / len(words)
    if len(train) < _FEW_IMAGES or coverage < _LEAST_COVERAGE:
        logger.warning(
            "Expect poor captions. The captioner learns its language from your %s training photos alone, and can say "
            "only %s words, which make up %.0f%% of their captions. Give it several thousand captioned photos.",
            f"{len(train):,}",
            f"{len(known):,}",
            100 * coverage,
        )
