"""From a data set and settings to an untrained model, with the quick checks before any download."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cocge_pyg.config.settings import Config
from cocge_pyg.core.space import CompositionSpace, space_of
from cocge_pyg.data.dataset import Dataset
from cocge_pyg.data.words.lookup import given_vectors, locate_sources, word_vectors
from cocge_pyg.encoders import Backbone, Encoder, GivenFeatures, SentenceEncoder, load_backbone
from cocge_pyg.encoders.joined import JoinedBackbone
from cocge_pyg.encoders.names import prompts_of, text_vectors
from cocge_pyg.errors import CocgeError
from cocge_pyg.models.registry import takes_any_labels
from cocge_pyg.nn.memory import check_memory
from cocge_pyg.store.checkpoint import Checkpoint
from cocge_pyg.tasks.inputs import check_images_exist
from cocge_pyg.utils.choices import Extraction
from cocge_pyg.utils.devices import choose_device
from cocge_pyg.utils.distributed import Team
from cocge_pyg.utils.seeding import derive_seed, seeded

logger = logging.getLogger(__name__)


def configured_backbone(config: Config) -> Backbone:
    load = partial(load_backbone, pooled_layers=config.pooled_layers, extraction=_extraction(config))
    view: dict[str, Any] = {"preprocessing": config.preprocessing, "image_size": config.image_size}
    backbone = load(config.backbone, **view, draft=config.draft_jpegs)
    return JoinedBackbone(backbone, load(config.extra_backbone)) if config.extra_backbone else backbone


def _extraction(config: Config) -> Extraction:
    if config.extraction != "auto":
        return config.extraction
    is_frozen = not (config.finetune or config.tune_blocks)
    return "rotated-int8" if is_frozen and choose_device(config.device).type == "cpu" else "exact"


def configured_encoder(config: Config, features: Tensor | None) -> Encoder:
    """For the setting ``input``, unless the data comes with its ``features``."""
    if features is not None:
        return GivenFeatures(features.shape[1])
    return SentenceEncoder.load(config.backbone) if config.input == "text" else configured_backbone(config)


def read_words(
    dataset: Dataset, space: CompositionSpace, config: Config, encoder: Encoder | None = None
) -> tuple[Tensor, list[str]]:
    """The states' and then the objects' vectors ``[S + O, F]``, and where they came from."""
    if config.options.get("from_language") and dataset.vectors is None:
        prompts = prompts_of(space.names, dataset.factors, config.prompts, config.aliases)
        backbone = encoder if isinstance(encoder, Backbone) else configured_backbone(config)
        logger.info("%s; classifiers start from the text tower of %s", space, config.backbone)
        return text_vectors(prompts, backbone, config.backbone), [config.backbone]
    names = [name for side in space.names for name in side]
    sources = locate_sources(config.words, dataset.folder) if dataset.vectors is None else []
    logger.info("%s; words from %s", space, " + ".join(sources) or "the caller")
    if dataset.vectors is not None:
        return given_vectors(names, dataset.vectors), sources
    return word_vectors(names, sources, aliases=config.aliases), sources


def check_validation(dataset: Dataset) -> None:
    if len(dataset.val) == 0:
        raise CocgeError(
            f"{dataset.source}: no image can be held out for validation. "
            "Add fully labelled images, use smaller groups, or give a split."
        )


def check_model_fits(dataset: Dataset, config: Config) -> None:
    """Refuse more factors, gaps or sets of names where the model or a setting cannot take them."""
    unusual = dataset.beyond_pairs(dataset.merged(dataset.learnt_splits(config.refit)).train)
    can_list = takes_any_labels(config.model) or not config.vocabulary
    if (config.vocabulary or config.prompts) and not (config.options.get("from_language") and can_list):
        raise CocgeError(
            "A vocabulary and prompts need a model that starts from language. "
            "Use the preset best with a SigLIP or a CLIP, and without --words or --model."
        )
    if unusual and not takes_any_labels(config.model):
        raise CocgeError(
            f"The model {config.model} takes exactly one state and one object for each image, and these labels have "
            f"{unusual}. Use --model cocge-prior."
        )
    if unusual and config.options.get("graph_weight"):
        raise CocgeError(f"The setting graph_weight cannot take labels that have {unusual}. Leave it out.")
    if config.hard_mask and (unusual := dataset.beyond_pairs(dataset.val)):
        raise CocgeError(f"A hard mask cannot be chosen on labels that have {unusual}. Set hard_mask=false.")


def untrained_checkpoint(dataset: Dataset, config: Config, team: Team) -> Checkpoint:
    for shares, setting in (config.finetune, "batch_size"), (config.tune_blocks, "tune_batch_size"):
        if shares and min(size := getattr(config, setting), len(dataset.train)) < team.size:
            raise CocgeError(f"A batch of {size} cannot be split over {team.size} processes. Raise {setting}.")
    check_model_fits(dataset, config)
    space = dataset.space(config.world)
    check_memory(space, team.device)
    config.knowledge().check((dataset.merged() if dataset.own or config.refit else dataset).space(config.world))
    check_images_exist(dataset, [dataset.train, dataset.val, dataset.test])
    if not dataset.reads_files and (config.finetune or config.tune_blocks):
        raise CocgeError(
            "Given features have no backbone to tune or fine-tune. Leave out --finetune and --tune-blocks."
        )
    encoder = configured_encoder(config, dataset.train.features) if config.options.get("from_language") else None
    words, sources = read_words(dataset, space, config, encoder)
    checkpoint = _seeded_checkpoint(config, space, words, encoder or configured_encoder(config, dataset.train.features))
    lasting = tuple(str(Path(source).resolve()) if Path(source).exists() else source for source in sources)
    return replace(checkpoint, factors=dataset.factors, word_sources=lasting)


def untrained_like(other: Checkpoint, dataset: Dataset, config: Config) -> Checkpoint:
    """With the names, the words and the hard mask of ``other``, for the training pairs of ``dataset``."""
    encoder = other.encoder
    if other.config.finetune or other.config.tune_blocks:
        encoder = configured_backbone(config)
        encoder.preprocessing = other.backbone.preprocessing
    listed = None if config.world == "open" else dataset.val.pairs + dataset.test.pairs
    space = space_of(other.space.names, dataset.seen_pairs, listed)
    checkpoint = _seeded_checkpoint(config, space, other.words, encoder)
    return replace(checkpoint, factors=other.factors, word_sources=other.word_sources, threshold=other.threshold)


def _seeded_checkpoint(config: Config, space: CompositionSpace, words: Tensor, encoder: Encoder) -> Checkpoint:
    with seeded(derive_seed(config.seed, "weights"), torch.device("cpu")):
        return Checkpoint.untrained(config, space, words, encoder.width, encoder)
