"""Use a trained model: label images, search them, and ask what is plausible."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cocge_pyg.config.settings import Config
from cocge_pyg.core.candidates import Candidates, Given
from cocge_pyg.core.scores import Tally
from cocge_pyg.core.space import Pair
from cocge_pyg.data.cells import cell_text
from cocge_pyg.data.images import expand_images
from cocge_pyg.data.text import clean_name
from cocge_pyg.data.words.lookup import Vectors, given_vectors, locate_sources, word_vectors
from cocge_pyg.encoders import Backbone, GivenFeatures
from cocge_pyg.encoders.features import FeatureCache
from cocge_pyg.encoders.names import prompts_of, text_vectors
from cocge_pyg.errors import CocgeError
from cocge_pyg.inference.answering import Contest
from cocge_pyg.inference.answers import Match, Prediction
from cocge_pyg.inference.assembly import Request, best_first, predictions_of
from cocge_pyg.inference.extension import with_primitives
from cocge_pyg.inference.own_model import checkpoint_of
from cocge_pyg.inference.queries import name_index, parse_query
from cocge_pyg.inference.records import Predictions
from cocge_pyg.inference.reliability import Threshold, thresholds_for
from cocge_pyg.inference.rules import Rules, allowed_by
from cocge_pyg.inference.sharing import located, push
from cocge_pyg.models import CompositionModel
from cocge_pyg.nn import Execution
from cocge_pyg.pixels.reading import ImageSource
from cocge_pyg.store.checkpoint import Checkpoint
from cocge_pyg.store.folder import RunFolder
from cocge_pyg.utils.arrays import feature_matrix
from cocge_pyg.utils.devices import choose_device
from cocge_pyg.utils.distributed import Team

logger = logging.getLogger(__name__)

Images = str | Path | Iterable[str | Path]
Known = Mapping[str, str] | Sequence[Mapping[str, str] | None] | None

_IMAGES_AT_ONCE = 256
_SHARE_FOR_NEW_NAMES = 0.25


class Predictor:
    """A checkpoint, ready to answer. Probabilities are calibrated on images that the model had not learnt.

    Args:
        checkpoint: A trained model. Most programs use :meth:`load` or :meth:`from_model` instead.
        device: ``auto``, ``cpu``, ``cuda`` or a card such as ``cuda:1``.
        candidates: A ``[S * O]`` bool mask of the pairs that may be predicted. It replaces the model's own pairs,
            less the impossible and the masked ones.
        unseen_share: The share of your images that you expect to show a pair which training did not, between 0
            and 1. Answers and probabilities follow it. By default it is the run's.

    Attributes:
        checkpoint: The model with its settings.
        space: Its names and pairs.
        factors: The run's words for "state" and "object", such as ``("colour", "garment")``.
        feasibility: rho ``[S, O]``, in the order of ``space.states`` and ``space.objects``. With three or more
            factors, it is that of the first two.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        *,
        device: str = "auto",
        candidates: Tensor | None = None,
        unseen_share: float | None = None,
    ) -> None:
        checkpoint, self._device = checkpoint.for_share(unseen_share), choose_device(device)
        if candidates is not None:
            checkpoint = replace(checkpoint, candidates=candidates.flatten().to("cpu", copy=True))
        self.checkpoint, self.space, self.factors = checkpoint.to(self._device), checkpoint.space, checkpoint.factors
        checkpoint.model.eval().execution = Execution(team=Team(device=self._device))
        self._rho, self._candidates = checkpoint.feasibilities(), Contest.deployed(checkpoint).candidates
        self.feasibility = self._rho[0, 1]

    @classmethod
    def load(cls, run: str | Path, *, device: str = "auto", unseen_share: float | None = None) -> "Predictor":
        """From a run folder, a model file, or ``owner/name`` on the Hugging Face hub.

        Args:
            run: The folder or the file. It is looked for on the hub only if there is no folder ``owner`` here.
            device, unseen_share: As for :class:`Predictor`.
        """
        folder = RunFolder(located(run))
        return cls(folder.load(folder.deployed()), device=device, unseen_share=unseen_share)

    @classmethod
    def from_model(
        cls,
        model: CompositionModel,
        features: Tensor,
        labels: Tensor,
        *,
        unseen_share: float | None = None,
        backbone: Backbone | None = None,
        config: Config | None = None,
        words: Tensor | None = None,
        device: str = "auto",
    ) -> "Predictor":
        """From a model that you trained in a loop of your own. It is copied, so training can go on.

        Args:
            model: Any :class:`CompositionModel`.
            features: ``[N, F]``, validation features, on which the probabilities are calibrated.
            labels: ``[N]``, their pair ids.
            unseen_share: The share of unseen pairs to expect; by default that among ``labels``.
            backbone: The one that made the features, so that :meth:`predict` can read images.
            config: The model's registered name and its settings. With ``words``, it lets :meth:`save` and
                :meth:`extended` build the model again.
            words: ``[S + O, D]``, the states' and then the objects' word vectors that the model was built with.
            device: Where to predict.
        """
        return cls(checkpoint_of(model, features, labels, unseen_share, backbone, config, words), device=device)

    @property
    def unseen_share(self) -> float:
        """The share of unseen pairs that the answers expect."""
        return self.checkpoint.unseen_share

    def save(self, path: str | Path) -> None:
        """Write the one file that :meth:`load` needs."""
        self.checkpoint.save(path)

    def push_to_hub(self, name: str, *, private: bool = True) -> str:
        """Upload it with a model card that has its names and its accuracy, and return its address.

        Args:
            name: ``owner/name`` on the Hugging Face hub. Log in first, with ``hf auth login``.
            private: Whether a repository that is new stays hidden from others.
        """
        return push(self.checkpoint, name, private)

    def __repr__(self) -> str:
        sizes = " x ".join(f"{size:,} {factor!r}" for size, factor in zip(self.space.shape, self.factors, strict=True))
        found = self.checkpoint.accuracy
        accuracy = f"{found['percent']:.0f}% right" if found else "accuracy not measured"
        return f"Predictor({self.checkpoint.config.model}, {sizes}, {len(self.space.seen_ids):,} seen, {accuracy})"

    @property
    def kind(self) -> str:
        return "row" if self.checkpoint.encoder.input == "features" else self.checkpoint.encoder.input

    def thresholds(self, min_accuracy: float) -> dict[str, Threshold]:
        """For each factor, how sure an answer must be to be right that often, and how many held-out samples are."""
        return dict(zip(self.factors, thresholds_for(self.checkpoint.held_out, min_accuracy), strict=True))

    def restricted(self, *, impossible: Rules | None = None, hierarchy: Rules | None = None) -> "Predictor":
        """A predictor that follows these rules. Each is a table, a frame or a list of mappings, by factor.

        Args:
            impossible: Combinations that are never answered. An empty cell stands for any name.
            hierarchy: Names that go together, such as each article with its category. Names that it lists then occur
                only as it lists them, and others stay free.
        """
        allowed = allowed_by(self.space, self.factors, impossible, hierarchy) & self._candidates.mask()
        if not allowed.any():
            raise CocgeError("The rules leave no combination. Remove some.")
        return Predictor(self.checkpoint, device=str(self._device), candidates=allowed)

    def predict(
        self,
        images: ImageSource | Iterable[ImageSource],
        *,
        topk: int = 1,
        state: str | None = None,
        object: str | None = None,
        unsure_below: float = 0,
        known: Known = None,
        above: float | None = None,
        min_accuracy: float | None = None,
    ) -> Predictions:
        """Label images. An image that is not given as a path has ``None`` as its prediction's ``image``.

        Args:
            images: One or a list of: a path to a file or a folder, a file's bytes, a binary file object, a PIL image,
                or an RGB array or tensor (uint8, or floats from 0 to 1; channels first or last; 4-D for a batch).
                A model of texts takes one text or a list of them, and a model of given features their matrix.
            state, object: A label that is known; probabilities are then conditional on it.
            unsure_below: A prediction whose best probability is lower is marked ``unsure``.
            known: As ``state`` and ``object``, for any factors by their names, such as ``{"gender": "women"}``.
                A list gives each image its own.
            min_accuracy: Each factor is answered on its own, and only where that is right at least this often, from 0
                to 1. See ``labels`` of :class:`Prediction`, and :meth:`thresholds`.
            above: Each factor lists every name whose probability is above this, in place of its ``topk`` best.
            topk: How many pairs, and how many names of each factor, to give for each image.
        """
        labels: dict[str, Any] = {"state": state, "object": object, "known": known}
        found = self.stream(
            images, topk=topk, unsure_below=unsure_below, above=above, min_accuracy=min_accuracy, **labels
        )
        return Predictions(found, self.factors, self.kind)

    def stream(
        self,
        images: ImageSource | Iterable[ImageSource],
        *,
        topk: int = 1,
        state: str | None = None,
        object: str | None = None,
        unsure_below: float = 0,
        known: Known = None,
        above: float | None = None,
        min_accuracy: float | None = None,
    ) -> Iterator[Prediction]:
        """As :meth:`predict`, one at a time, in memory that does not grow."""
        sources, givens = self.checkpoint.encoder.each(images), self._givens(state, object, known)
        if isinstance(givens, list):
            sources = iter(listed := list(sources))
            _check_count(givens, len(listed))
        return self.answers(
            sources, givens, topk=topk, unsure_below=unsure_below, above=above, min_accuracy=min_accuracy
        )

    def answers(
        self, sources: Iterator[Any], givens: Iterable[Given], *, cached: bool = False, **options: Any
    ) -> Iterator[Prediction]:
        encoder, request, givens = self.checkpoint.encoder, self._request(**options), iter(givens)
        read = encoder.cached_reader() if cached else encoder.read

        def predictions() -> Iterator[Prediction]:
            start = 0
            while batch := list(islice(sources, _IMAGES_AT_ONCE)):
                features, errors = read(batch, start)
                own = [given for at, given in enumerate(islice(givens, len(batch)), start) if at not in errors]
                answers = iter(self._answer(features, own, request))
                for at, source in enumerate(batch, start):
                    answer = Prediction((), error=errors[at]) if at in errors else next(answers)
                    path = source if isinstance(source, Path) else None
                    yield replace(answer, image=path, text=source if isinstance(source, str) else None)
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
        known: Known = None,
        above: float | None = None,
        min_accuracy: float | None = None,
    ) -> Predictions:
        """As :meth:`predict`, for ``features [N, F]`` of the kind that the model was trained on."""
        request, givens = self._request(topk, unsure_below, above, min_accuracy), self._givens(state, object, known)
        features = GivenFeatures(self.checkpoint.feature_dim).encode(feature_matrix(features))
        _check_count(givens, len(features))
        return Predictions(self._answer(features, list(islice(givens, len(features))), request), self.factors, "row")

    @torch.no_grad()
    def retrieve(
        self, query: str | tuple[str | None, ...], images: Images, *, topk: int = 10, progress: bool = False
    ) -> list[Match]:
        """The images most likely to show a pair, such as ``"suede boots"``, or a state or an object alone.

        Features are cached. Unreadable images are logged and left out.

        Args:
            query: The names as one text, or a name or ``None`` for each factor.
            images: Files, or folders to search.
            topk: How many images to give.
            progress: Whether to show a progress bar.
        """
        Request(topk)
        wanted = self._given(parse_query(query, self.space, self.factors) if isinstance(query, str) else query)
        competes = self._candidates.with_names(wanted).count > 0
        cache = FeatureCache(self.checkpoint.backbone)
        paths, features = cache.get_readable(list(dict.fromkeys(expand_images(images))), progress=progress)
        if not paths:
            raise CocgeError("None of the images can be read. Give other files.")
        chances = []
        for part in features.split(_IMAGES_AT_ONCE):
            hits = self._tally(part, 1, wanted).total
            everything = self._tally(part, 1).total
            chances.append((hits - (everything if competes else everything.logaddexp(hits))).clamp(max=0))
        best, rows = torch.cat(chances).sort(descending=True, stable=True)
        return [
            Match(paths[row], math.exp(value)) for value, row in zip(best[:topk].tolist(), rows.tolist(), strict=False)
        ]

    def feasibility_between(self, first: str, second: str) -> Tensor:
        """The feasibility of the pairs of two ``factors``, with a row for each name of the ``first``."""
        rows, columns = self.sides((first, second))
        return self._rho[rows, columns] if rows < columns else self._rho[columns, rows].T

    def unseen_pairs(
        self, *, topk: int = 10, least: bool = False, between: Sequence[str] | None = None
    ) -> list[tuple[Pair, float]]:
        """The most, or the ``least``, plausible pairs that training did not show, each with its feasibility.

        Args:
            topk: How many pairs to give.
            least: Whether to start from the least plausible one.
            between: Two of the ``factors``; by default the first two.
        """
        Request(topk)
        between = between or self.factors[:2]
        space, rho = self.space.between(*self.sides(between)), self.feasibility_between(*between).flatten()
        merit = (-rho if least else rho).masked_fill(space.seen_mask, -math.inf)
        ids = best_first(merit[None], min(topk, len(rho) - len(space.seen_ids)))[1][0]
        return list(zip(space.decode(ids), rho[ids].tolist(), strict=True))

    def extended(
        self,
        *,
        states: Sequence[str] = (),
        objects: Sequence[str] = (),
        words: Sequence[str] = (),
        vectors: Vectors | None = None,
        names: Mapping[str, Sequence[str]] | None = None,
    ) -> "Predictor":
        """A predictor that also knows these names, from their word vectors alone, without training.

        Args:
            words: Where the run's word vectors or text encoder are now.
            vectors: One for each new name, in place of those.
            states, objects: The new names. One that is known already is passed over.
            names: As those, for any factors by their names, such as ``{"gender": ["kids"]}``.
        """
        if isinstance(words, Mapping):
            raise CocgeError("words names files or text encoders. Give tensors as vectors.")
        new: list[dict[str, Tensor]] = []
        asked = [
            (0, states),
            (1, objects),
            *((name_index(f, self.factors, "factor"), n) for f, n in (names or {}).items()),
        ]
        for side, known in enumerate(self.space.names):
            lists = ([some] if isinstance(some, str) else some for place, some in asked if place == side)
            cleaned = [clean_name(name) for some in lists for name in some]
            fresh = sorted({name for name in cleaned if name and name.casefold() not in map(str.casefold, known)})
            new.append(dict(zip(fresh, self._vectors(side, fresh, words, vectors), strict=True)) if fresh else {})
        if (
            any(new)
            and not self.checkpoint.config.options.get("from_language")
            and self.unseen_share < _SHARE_FOR_NEW_NAMES
        ):
            logger.warning(
                "A new name's pairs are unseen ones, of which the answers expect only %.0f%%, so it will seldom come "
                "first. If many of your images show it, add --unseen-share 0.5.",
                100 * self.unseen_share,
            )
        return Predictor(with_primitives(self.checkpoint, new), device=str(self._device))

    def _vectors(self, side: int, names: list[str], words: Sequence[str], given: Vectors | None) -> Tensor:
        if given is not None:
            vectors = given_vectors(names, given)
        elif not (sources := ([words] if isinstance(words, str) else words) or self.checkpoint.word_sources):
            raise CocgeError("This model has no source of word vectors. Give the new names' vectors.")
        elif (config := self.checkpoint.config).options.get("from_language"):
            by_factor = [names if at == side else [] for at in range(len(self.factors))]
            prompts = prompts_of(by_factor, self.factors, config.prompts, config.aliases)
            vectors = text_vectors(prompts, self.checkpoint.backbone, sources[0])
        else:
            vectors = word_vectors(names, locate_sources(sources, Path.cwd()), aliases=config.aliases)
        if vectors.shape[1] != self.checkpoint.words.shape[1]:
            raise CocgeError(
                f"The new word vectors are {vectors.shape[1]} wide, and the run's {self.checkpoint.words.shape[1]}. "
                "Give the words that it was trained with."
            )
        return vectors

    def sides(self, factors: Sequence[str]) -> tuple[int, int]:
        sides = [name_index(factor, self.factors, "factor") for factor in factors]
        if len(sides) != 2 or sides[0] == sides[1]:
            raise CocgeError(f"Feasibility is between two factors. Name two of {', '.join(self.factors)}.")
        return sides[0], sides[1]

    def _given(self, names: Sequence[str | None]) -> Given:
        """From a name, or ``None``, for each factor."""
        if len(names) != len(self.factors):
            raise CocgeError(
                f"{names!r} does not fit the factors {', '.join(self.factors)}. Give a name or None for each."
            )
        sides = zip(names, self.space.names, self.factors, strict=True)
        given = [None if name is None else name_index(name, known, factor) for name, known, factor in sides]
        return given if any(name is not None for name in names) else ()

    def _givens(self, state: str | None, object_: str | None, known: Known) -> Iterable[Given]:
        if known is None or isinstance(known, Mapping):
            return repeat(self.given(state, object_, known))
        return [self.given(state, object_, own) for own in known]

    def given(
        self, state: str | None = None, object_: str | None = None, known: Mapping[str, str] | None = None
    ) -> Given:
        names = [state, object_, *[None] * (len(self.factors) - 2)]
        for factor, name in (known or {}).items():
            if not (name := cell_text(name) or ""):
                continue
            if names[side := name_index(factor, self.factors, "factor")] not in (None, name):
                raise CocgeError(f"The {factor} is given as both {names[side]!r} and {name!r}. Give one.")
            names[side] = name
        if not self._candidates.with_names(given := self._given(names)).count:
            raise CocgeError(
                f"The model rules out every pair with {' '.join(filter(None, names))!r}. Leave out a known label."
            )
        return given

    @torch.no_grad()
    def _tally(self, features: Tensor, k: int, given: Given = ()) -> Tally:
        """Among the candidates with the ``given`` names; if there are none, among all such pairs."""
        among = self._candidates.with_names(given)
        among = among if among.count or not given else Candidates(self.space, given=given)
        scores = self.checkpoint.model.scores(features.to(self._device))
        return scores.tally(max(1, min(k, among.count)), among, self.checkpoint.calibration)

    def _request(self, topk: int, unsure_below: float, above: float | None, min_accuracy: float | None) -> Request:
        least = [] if min_accuracy is None else [found.probability for found in self.thresholds(min_accuracy).values()]
        return Request(topk, unsure_below, above, least)

    def _answer(self, features: Tensor, givens: Sequence[Given], request: Request) -> list[Prediction]:
        alike, found, detector = defaultdict(list), dict[int, Prediction](), self.checkpoint.off_topic
        for row, given in enumerate(givens):
            alike[tuple(given)].append(row)
        for given, all_rows in alike.items():
            for rows in torch.tensor(all_rows).split(_IMAGES_AT_ONCE):
                part = features[rows].to(self._device)
                flags = [None] * len(part) if detector is None else detector(part).tolist()
                tally = self._tally(part, request.topk, given)
                found |= zip(
                    rows.tolist(), predictions_of(self.space, tally, self._rho, flags, given, request), strict=True
                )
        return [found[row] for row in range(len(givens))]


def _check_count(givens: Iterable[Given], samples: int) -> None:
    if isinstance(givens, list) and len(givens) != samples:
        raise CocgeError(f"known has {len(givens):,} entries, for {samples:,} samples. Give one for each.")
