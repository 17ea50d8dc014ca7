"""Look at data before the long work: its counts, its split and every problem."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import torch

from cocge_pyg.config.settings import OWN_DATA_PRESET, Config
from cocge_pyg.core.space import Pair
from cocge_pyg.data.dataset import SPLITS, Dataset
from cocge_pyg.data.problems import summarise, unreadable_images
from cocge_pyg.data.sources import DataSource
from cocge_pyg.data.words.lookup import is_vector_file, locate_sources, word_vectors
from cocge_pyg.errors import CocgeError
from cocge_pyg.nn.memory import check_memory
from cocge_pyg.tasks.preparation import check_model_fits, check_validation
from cocge_pyg.tasks.reading import copy_warnings, read_data


@dataclass(frozen=True)
class Inspection:
    """What :func:`inspect_data` found. The private ``dataset`` is the split that training would use.

    Attributes:
        factors: The names of the two labels, such as ``("colour", "garment")``.
        counts: The number of images of each label.
        problems: What would stop training. There is one line for each cause, with a count and examples.
        warnings: What would not stop training, but may spoil its figures; and the rows that are skipped.
    """

    factors: tuple[str, ...]
    counts: Counter[Pair]
    dataset: Dataset | None
    problems: list[str]
    warnings: list[str] = field(default_factory=list)


def inspect_data(data: DataSource, config: Config | None = None) -> Inspection:
    """Decode every image, look for copies, and look up every name in any file of word vectors. Nothing is downloaded.

    Args:
        data: A table of labels or a pandas frame, a folder with a table or with labelled folders, or a benchmark.
        config: The settings that training would use, such as ``columns``, ``images``, ``skip_bad_rows`` and ``seed``.
    """
    config = config or Config.create(OWN_DATA_PRESET)
    reading = read_data(data, config)
    dataset, problems, warnings = reading.dataset, summarise(reading.problems), list(reading.warnings)
    if dataset is None:
        return Inspection(reading.factors, Counter(), None, problems, warnings)
    splits = [dataset.split(name) for name in SPLITS]
    if not dataset.image_folder.is_dir():
        problems.append(f"{dataset.image_folder} is missing. Put the images there, or train with --features.")
    elif dataset.input == "image":
        if dataset is data or not config.skip_bad_rows:  # Skipping has decoded them already.
            images = [image for split in splits for image in split.images]
            problems += summarise(unreadable_images(images, list(map(dataset.locate, images))))
        if dataset is data or not dataset.own:
            warnings += copy_warnings(dataset)
    if len(dataset.val) and dataset.train.pairs and set(dataset.val.pairs) <= set(dataset.unseen_pairs("val")):
        warnings.append(
            "Validation has no image of a seen pair, so there will be no AUC. "
            "Give each pair several images that are neither copies nor of one group."
        )
    counts = Counter(pair for split in splits for pair in split.labels)
    return Inspection(
        dataset.factors,
        counts,
        dataset,
        problems + _setting_problems(dataset.with_vocabulary(config.vocabulary), config),
        warnings,
    )


def _setting_problems(dataset: Dataset, config: Config) -> list[str]:
    try:
        space = dataset.merged().space(config.world) if dataset.own else dataset.whole_space(config.world)
    except CocgeError as error:
        return [str(error)]

    def look_up_words() -> None:
        if files := [source for source in locate_sources(config.words, dataset.folder) if is_vector_file(source)]:
            word_vectors([name for side in space.names for name in side], files, aliases=config.aliases)

    problems = []
    for check in (
        partial(check_validation, dataset),
        partial(check_model_fits, dataset, config),
        partial(check_memory, space, torch.device("cpu")),
        partial(config.knowledge().check, space),
        look_up_words,
    ):
        try:
            check()
        except CocgeError as error:
            problems.append(str(error))
    return problems
