"""Choose the photos whose labels would teach a run the most."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.config.settings import Config
from cocge_pyg.data.digests import digest_number, file_digests
from cocge_pyg.data.earlier_split import recorded_photos
from cocge_pyg.data.images import expand_images
from cocge_pyg.data.photos import copy_keys, photos_of
from cocge_pyg.encoders.features import FeatureCache
from cocge_pyg.errors import CocgeError
from cocge_pyg.inference.predictor import Images, Predictor
from cocge_pyg.inference.records import Predictions
from cocge_pyg.store.folder import RunFolder

_GUESSES, _CANDIDATES, _ROWS_AT_ONCE = 5, 3000, 4096
# The power of the cosine, so that a photo stands only for those that are very like it.
_SHARPNESS = 3


@dataclass(frozen=True)
class Suggestions:
    """The result of :func:`suggest`.

    Attributes:
        predictions: The run's guesses for the chosen photos, the most useful first.
        names: Each factor's names.
        config: The run's settings.
        image_folder: What the paths in the run's labels are relative to.
    """

    predictions: Predictions
    names: Sequence[Sequence[str]]
    config: Config
    image_folder: Path


def suggest(
    run: str | Path, photos: Images, *, count: int = 100, device: str = "auto", progress: bool = False
) -> Suggestions:
    """The photos that are most worth labelling. Those that the run has labels for are left out, and so are copies.

    Args:
        run: A run folder, or a model file.
        photos: Files, or folders to search. Their features are cached, for the training that follows.
        count: How many to pick, up to 3,000.
        device: ``auto``, ``cpu``, ``cuda`` or a card such as ``cuda:1``.
        progress: Whether to show a bar while features are extracted.
    """
    if not 1 <= count <= _CANDIDATES:
        raise CocgeError(f"The count is {count}. Give 1 to {_CANDIDATES:,}, and label in rounds.")
    predictor, folder = Predictor.load(run, device=device), RunFolder(run)
    checkpoint, is_run = predictor.checkpoint, folder.description.is_file()
    cache = FeatureCache(checkpoint.backbone)
    paths, features = cache.get_readable([*expand_images(photos)], progress=progress)
    dataset = folder.own_labels() if is_run else None
    labelled = recorded_photos(dataset, list(dataset.rows())) if dataset else []
    numbers = {digest_number(photo.digest) for photo in labelled if photo.digest}
    numbers |= set() if checkpoint.trained_on is None else set(checkpoint.trained_on.tolist())
    is_labelled = torch.tensor([digest_number(digest) in numbers for digest in file_digests(paths)], dtype=torch.bool)
    doubt, taught = _doubt(predictor, features), features[is_labelled]
    if dataset and (elsewhere := {*map(dataset.locate, dataset.rows())} - {*paths}):
        taught = torch.cat(
            [taught, cache.get_readable([*filter(Path.is_file, sorted(elsewhere))], progress=progress)[1]]
        )
    order = doubt.argsort(descending=True, stable=True)
    rows = order[~is_labelled[order]][: max(_CANDIDATES, 2 * count)].tolist()
    keys = copy_keys([*labelled, *photos_of(paths[row] for row in rows)])
    first = {key: place for place, key in reversed(list(enumerate(keys, -len(labelled))))}
    rows = [rows[at] for at, key in enumerate(keys[len(labelled) :]) if not key or first[key] == at]
    if not rows:
        raise CocgeError("There is no readable photo that the run lacks a label for. Give new ones.")
    # A vision-language encoder's own vector says best what is alike.
    width = checkpoint.words.shape[1] if checkpoint.config.options.get("from_language") else None
    centre = F.normalize(features[:, :width]).mean(dim=0)
    looks, known = (F.normalize(F.normalize(part[:, :width]) - centre) for part in (features[rows], taught))
    rows = [rows[at] for at in covering(looks, doubt[rows], known, count)]
    guesses = zip(rows, predictor.predict_features(features[rows], topk=_GUESSES), strict=True)
    predictions = Predictions((replace(guess, image=paths[row]) for row, guess in guesses), predictor.factors)
    place = folder.data_path() if is_run else Path.cwd()
    return Suggestions(
        predictions, predictor.space.names, checkpoint.config, place.parent if place.is_file() else place
    )


def covering(looks: Tensor, doubt: Tensor, known: Tensor, count: int) -> list[int]:
    """Rows of the unit vectors ``looks [N, F]``, each the one that stands for the most ``doubt [N]`` that is left.

    The doubtful photos alone would be many of one kind. The labelled ones, ``known [M, F]``, have done their part.
    """

    def likeness(others: Tensor) -> Tensor:
        return (others @ looks.T).clamp_(min=0).pow_(_SHARPNESS)

    alike, covered, chosen = likeness(looks), torch.zeros(len(looks)), []
    for part in known.split(_ROWS_AT_ONCE) if len(known) else ():
        covered = covered.maximum(likeness(part).amax(dim=0))
    gains = (alike - covered).clamp_(min=0) @ doubt
    for _ in range(min(count, len(looks))):
        chosen.append(best := int(gains.argmax()))
        rows = (alike[best] > covered).nonzero()[:, 0]
        gains -= doubt[rows] @ (alike[rows].clamp(covered[rows, None], alike[best, rows, None]) - covered[rows, None])
        covered, gains[best] = covered.maximum(alike[best]), -torch.inf
    return chosen


def _doubt(predictor: Predictor, features: Tensor) -> Tensor:
    """``[N]``: 1 less the margin between the two best answers."""
    margins = [
        prediction.choices[0].probability - sum(choice.probability for choice in prediction.choices[1:])
        for part in features.split(_ROWS_AT_ONCE)
        for prediction in predictor.predict_features(part, topk=2)
    ]
    return 1 - torch.tensor(margins)
