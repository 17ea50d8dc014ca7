"""Look at data before the long work: its counts, its split and every problem."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from cocge_pyg.config.settings import Config
from cocge_pyg.core.space import Pair
from cocge_pyg.data.benchmark import read_benchmark
from cocge_pyg.data.dataset import NO_VALIDATION, SPLITS, Dataset
from cocge_pyg.data.images import image_problems
from cocge_pyg.data.sources import DataSource, is_benchmark, read_labels
from cocge_pyg.data.words.lookup import is_vector_file, locate_sources, word_vectors
from cocge_pyg.errors import CocgeError
from cocge_pyg.nn.memory import check_memory


@dataclass(frozen=True)
class Inspection:
    """``counts`` are images by pair.

    The private ``dataset`` is the split that training would use, less the rows with problems.
    """

    factors: tuple[str, str]
    counts: Counter[Pair]
    dataset: Dataset | None
    problems: list[str]


def inspect_data(data: DataSource, config: Config | None = None) -> Inspection:
    """Decode every image and look up every name in any file of word vectors. Nothing is downloaded."""
    config = config or Config()
    if isinstance(data, Dataset) or (isinstance(data, str | Path) and is_benchmark(data)):
        dataset, problems = data if isinstance(data, Dataset) else read_benchmark(data), []
    else:
        labels = read_labels(data, config.columns)
        problems = list(labels.problems)
        if not labels.entries:
            return Inspection(labels.factors, Counter(), None, problems)
        dataset = replace(labels, problems=()).dataset(config.seed_of_split)
    splits = [dataset.split(name) for name in SPLITS]
    counts = Counter(pair for split in splits for pair in split.labels)
    if dataset.image_folder.is_dir():
        problems += image_problems([path for split in splits for path in dataset.paths(split)]).values()
    else:
        problems.append(f"{dataset.image_folder} is missing. Put the images there, or train with --features.")
    if not len(dataset.val):
        problems.append(f"{dataset.source}: {NO_VALIDATION}")
    space = (dataset.merged() if dataset.own else dataset).space(config.world)

    def look_up_words() -> None:
        if files := [source for source in locate_sources(config.words, dataset.folder) if is_vector_file(source)]:
            word_vectors([*space.states, *space.objects], files, aliases=config.aliases)

    for check in (
        partial(check_memory, space, torch.device("cpu")),
        partial(config.knowledge().check, space),
        look_up_words,
    ):
        try:
            check()
        except CocgeError as error:
            problems.append(str(error))
    return Inspection(dataset.factors, counts, dataset, problems)
