"""Use a trained model: label images, search them, and ask what is plausible."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from cocge_pyg._utils.arrays import feature_matrix
from cocge_pyg._utils.distributed import Team, choose_device
from cocge_pyg.backbones import Backbone
from cocge_pyg.backbones.features import FeatureCache, features_and_errors
from cocge_pyg.core.rho import hard_mask
from cocge_pyg.core.space import Pair
from cocge_pyg.core.topk import RunningTopK
from cocge_pyg.data.images import ImageSource, each_image, expand_images
from cocge_pyg.data.text import clean_name
from cocge_pyg.data.words.lookup import Vectors, given_vectors, locate_sources, word_vectors
from cocge_pyg.errors import CocgeError, unknown
from cocge_pyg.inference.calibration import biased_scorer, blocks
from cocge_pyg.inference.extension import with_primitives
from cocge_pyg.inference.queries import parse_query, plain_name
from cocge_pyg.nn import Execution
from cocge_pyg.runs.checkpoint import Checkpoint
from cocge_pyg.runs.folder import RunFolder

Images = str | Path | Iterable[str | Path]

_IMAGES_AT_ONCE = 256


@dataclass(frozen=True)
class Choice:
    """A pair that a sample may show. ``seen`` says whether training showed the pair."""

    state: str
    object: str
    probability: float
    seen: bool
    feasibility: float


@dataclass(frozen=True)
class Prediction:
    """``choices`` are best first. An unreadable image has none, and an ``error``."""

    choices: tuple[Choice, ...]
    unsure: bool = False
    image: Path | None = None
    error: str | None = None


@dataclass(frozen=True)
class Match:
    """An image that a search found, and its probability of showing what was asked for."""

    image: Path
    probability: float


class Predictor:
    """A checkpoint, ready to answer. Probabilities are calibrated on the run's validation data.

    Attributes:
        checkpoint: The model with its settings.
        space: Its names and pairs.
        factors: The run's words for "state" and "object", such as ``("colour", "garment")``.
        feasibility: rho ``[S, O]``, in the order of ``space.states`` and ``space.objects``.
    """

    def __init__(self, checkpoint: Checkpoint, *, device: str = "auto", candidates: Tensor | None = None) -> None:
        """``candidates [S * O]`` replaces the model's own pairs, less the impossible and the masked ones."""
        self._device = choose_device(device)
        self.checkpoint, self.space, self.factors = checkpoint.to(self._device), checkpoint.space, checkpoint.factors
        checkpoint.model.eval().execution = Execution(team=Team(device=self._device))
        self.feasibility = checkpoint.feasibility().cpu()
        self._seen = self.space.seen_mask
        self._candidates = self.space.mask(self.space.pair_ids) & checkpoint.model.possible.cpu()
        if checkpoint.threshold is not None:
            self._candidates &= hard_mask(self.space, self.feasibility, checkpoint.threshold)
        if candidates is not None:
            self._candidates = candidates.cpu()

    @classmethod
    def load(cls, run: str | Path, *, device: str = "auto") -> "Predictor":
        """From a run folder, with its refitted model if it has one, or from a model file. Nothing is downloaded."""
        return cls(Checkpoint.load(RunFolder(run).deployed()), device=device)

    def save(self, path: str | Path) -> None:
        """Write the one file that :meth:`load` needs."""
        self.checkpoint.save(path)

    def predict(
        self,
        images: ImageSource | Iterable[ImageSource],
        *,
        topk: int = 1,
        state: str | None = None,
        object: str | None = None,
        unsure_below: float = 0,
    ) -> list[Prediction]:
        """Label images. An image that is not given as a path has ``None`` as its prediction's ``image``.

        Args:
            images: One or a list of: a path to a file or a folder, a file's bytes, a binary file object, a PIL image,
                or an RGB array or tensor (uint8, or floats from 0 to 1; channels first or last; 4-D for a batch).
            state, object: A label that is known; probabilities are then conditional on it.
            unsure_below: A prediction whose best probability is lower is marked ``unsure``.
        """
        return list(self.stream(images, topk=topk, state=state, object=object, unsure_below=unsure_below))

    def stream(
        self,
        images: ImageSource | Iterable[ImageSource],
        *,
        topk: int = 1,
        state: str | None = None,
        object: str | None = None,
        unsure_below: float = 0,
    ) -> Iterator[Prediction]:
        """As :meth:`predict`, one at a time, in memory that does not grow."""
        backbone, sources, ids = self._backbone(), each_image(images), self._competitors(state, object)
        _check_request(topk, unsure_below)

        def predictions() -> Iterator[Prediction]:
            start = 0
            while batch := list(islice(sources, _IMAGES_AT_ONCE)):
                features, errors = features_and_errors(backbone, batch, start=start)
                ranked = self._rank(features, ids, topk)
                for at, source in enumerate(batch, start):
                    choices, path = () if at in errors else next(ranked), source if isinstance(source, Path) else None
                    yield Prediction(choices, _is_unsure(choices, unsure_below), path, errors.get(at))
                start += len(batch)

        return predictions()

    def predict_features(
        self,
        features: Tensor,
        *,
        topk: int = 1,
        state: str | None = None,
        object: str | None = None,
        unsure_below: float = 0,
    ) -> list[Prediction]:
        """As :meth:`predict`, for ``features [N, F]`` of the kind that the model was trained on."""
        _check_request(topk, unsure_below)
        features, width = feature_matrix(features), self.checkpoint.feature_dim
        if features.shape[1:] != (width,):
            raise CocgeError(f"The features have the shape {tuple(features.shape)}. Give [N, {width}].")
        ranked = self._rank(features, self._competitors(state, object), topk)
        return [Prediction(choices, _is_unsure(choices, unsure_below)) for choices in ranked]

    @torch.no_grad()
    def retrieve(
        self, query: str | tuple[str, str], images: Images, *, topk: int = 10, progress: bool = False
    ) -> list[Match]:
        """The images most likely to show a pair, such as ``"suede boots"``, or a state or an object alone.

        Features are cached. Unreadable images are logged and left out.
        """
        _check_request(topk)
        wanted = self._cells(*(parse_query(query, self.space, self.factors) if isinstance(query, str) else query))
        wanted = wanted & self._candidates if (wanted & self._candidates).any() else wanted
        cache = FeatureCache(self._backbone())
        paths, features = cache.get_readable(list(dict.fromkeys(expand_images(images))), progress=progress)
        if not paths:
            raise CocgeError("None of the images can be read. Give other files.")
        chances = []
        for part in features.split(_IMAGES_AT_ONCE):
            hits, everything = (
                self._scan(part, mask.nonzero()[:, 0], 1)[1] for mask in (wanted, wanted | self._candidates)
            )
            chances.append(hits - everything)
        best, rows = torch.cat(chances).sort(descending=True, stable=True)
        return [
            Match(paths[row], math.exp(value)) for value, row in zip(best[:topk].tolist(), rows.tolist(), strict=False)
        ]

    def unseen_pairs(self, *, topk: int = 10, least: bool = False) -> list[tuple[Pair, float]]:
        """The most, or the ``least``, plausible pairs that training did not show, each with its feasibility."""
        _check_request(topk)
        unseen, rho = (~self._seen).nonzero()[:, 0], self.feasibility.flatten()
        ids = unseen[rho[unseen].argsort(descending=not least, stable=True)[:topk]]
        return list(zip(self.space.decode(ids), rho[ids].tolist(), strict=True))

    def extended(
        self,
        *,
        states: Sequence[str] = (),
        objects: Sequence[str] = (),
        words: Sequence[str] = (),
        vectors: Vectors | None = None,
    ) -> "Predictor":
        """A predictor that also knows these names, from their word vectors alone, without training.

        Args:
            words: Where the run's word vectors or text encoder are now.
            vectors: One for each new name, in place of those.
        """
        if isinstance(words, Mapping):
            raise CocgeError("words names files or text encoders. Give tensors as vectors.")
        new: list[dict[str, Tensor]] = []
        for names, known in (states, self.space.states), (objects, self.space.objects):
            cleaned = [*map(clean_name, [names] if isinstance(names, str) else names)]
            fresh = sorted({name for name in cleaned if name and name.casefold() not in map(str.casefold, known)})
            new.append(dict(zip(fresh, self._vectors(fresh, words, vectors), strict=True)) if fresh else {})
        return Predictor(with_primitives(self.checkpoint, new[0], new[1]), device=str(self._device))

    def _vectors(self, names: list[str], words: Sequence[str], given: Vectors | None) -> Tensor:
        if given is not None:
            vectors = given_vectors(names, given)
        elif sources := ([words] if isinstance(words, str) else words) or self.checkpoint.word_sources:
            vectors = word_vectors(names, locate_sources(sources, Path.cwd()), aliases=self.checkpoint.config.aliases)
        else:
            raise CocgeError("This model has no source of word vectors. Give the new names' vectors.")
        if vectors.shape[1] != self.checkpoint.words.shape[1]:
            raise CocgeError(
                f"The new word vectors are {vectors.shape[1]} wide, and the run's {self.checkpoint.words.shape[1]}. "
                "Give the words that it was trained with."
            )
        return vectors

    def _backbone(self) -> Backbone:
        if self.checkpoint.backbone is None:
            raise CocgeError("This model was trained on given features and cannot read images. Use predict_features().")
        return self.checkpoint.backbone

    def _cells(self, state: str | None, object_: str | None) -> Tensor:
        """``[S * O]`` bool: the pairs that have the given names."""
        sides = []
        for factor, name, names in zip(
            self.factors, (state, object_), (self.space.states, self.space.objects), strict=True
        ):
            matches = [name is None or name == known for known in names]
            if name is not None and not any(matches):
                matches = [plain_name(name) == plain_name(known) for known in names]
                if sum(matches) != 1:
                    raise CocgeError(unknown(factor, name, names))
            sides.append(torch.tensor(matches))
        return (sides[0][:, None] & sides[1]).flatten()

    def _competitors(self, state: str | None, object_: str | None) -> Tensor:
        ids = (self._candidates & self._cells(state, object_)).nonzero()[:, 0]
        if len(ids) == 0:
            raise CocgeError(
                f"The model rules out every pair with {' '.join(filter(None, (state, object_)))!r}. Give less."
            )
        return ids

    @torch.no_grad()
    def _scan(self, features: Tensor, ids: Tensor, k: int) -> tuple[RunningTopK, Tensor]:
        """The k best logits among ``ids``, and the log-sum-exp ``[B]`` of all of them."""
        score = biased_scorer(self.checkpoint.model, features.to(self._device), self.checkpoint.bias)
        best, totals = RunningTopK(len(features), min(k, len(ids)), self._device), []
        for block in blocks(ids.to(self._device), len(features)):
            logits = score(block) / self.checkpoint.calibration_temperature
            best.add(logits, block)
            totals.append(logits.logsumexp(dim=1))
        return best, torch.stack(totals).logsumexp(dim=0)

    def _rank(self, features: Tensor, ids: Tensor, k: int) -> Iterator[tuple[Choice, ...]]:
        rho = self.feasibility.flatten()
        for part in features.split(_IMAGES_AT_ONCE) if len(features) else ():
            best, total = self._scan(part, ids, k)
            for row, chances in zip(best.ids.tolist(), (best.scores - total[:, None]).exp().tolist(), strict=True):
                yield tuple(
                    Choice(*self.space.decode([pair])[0], chance, bool(self._seen[pair]), float(rho[pair]))
                    for pair, chance in zip(row, chances, strict=True)
                    if pair >= 0
                )


def _is_unsure(choices: tuple[Choice, ...], below: float) -> bool:
    return bool(choices) and choices[0].probability < below


def _check_request(topk: int, unsure_below: float = 0) -> None:
    if topk < 1:
        raise CocgeError(f"topk is {topk}. Give 1 or more.")
    if not 0 <= unsure_below <= 1:
        raise CocgeError(f"The confidence is {unsure_below}. Give a probability from 0 to 1.")
