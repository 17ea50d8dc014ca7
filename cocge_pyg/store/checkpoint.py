"""A trained model with all that is needed to use it, in one file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from itertools import combinations
from pathlib import Path

import torch
from torch import Tensor

from cocge_pyg import migrations
from cocge_pyg.config.settings import PATH_SETTINGS, Config
from cocge_pyg.core.calibration import Calibration
from cocge_pyg.core.rho import feasibility, least_feasibility
from cocge_pyg.core.space import CompositionSpace, factor_names
from cocge_pyg.data.dataset import FACTORS
from cocge_pyg.encoders import Backbone, Encoder, GivenFeatures, restore_encoder
from cocge_pyg.errors import CocgeError
from cocge_pyg.models import CompositionModel, create_model
from cocge_pyg.models.registry import load_weights
from cocge_pyg.nn.off_topic import OffTopicDetector
from cocge_pyg.utils.storage import Record, pack, restoring, section, unpack, without_places, write_atomically

MODEL_FILE = "model.safetensors"
_KIND, _VERSION = "cocge checkpoint", 3


@dataclass
class Checkpoint:
    """A model, its settings and its encoder.

    Attributes:
        words: ``[S + O, F]``, the states' and the objects' word vectors as they were read.
        encoder: Turns the model's inputs into features.
        epoch: The epoch that the weights are from, counted from 1.
        bias: What predictions add to unseen pairs' scores. It was fitted on validation data.
        threshold: The hard mask's, if the run uses one.
        calibration_temperature: Dividing the biased scores by it gave the best probabilities on validation data.
        factors: The user's words for "state" and "object".
        word_sources: Where ``words`` came from, for names that are added later.
        unseen_share: The share of images of unseen pairs that ``bias`` is meant for.
        candidates: ``[S * O]`` bool, if the user chose the pairs that may be predicted.
        off_topic: Tells features that are unlike the training data. A tiny or an old run has none.
        trained_on: ``[N]``, a number for each training image's file, so that none is later taken for a test.
        is_refitted: Whether it has learnt more than the training split.
        accuracy: What training measured, in percent, with its interval and for each factor.
        held_out: ``[N, factors, 2]``: for samples that it had not learnt, each best name's probability, and 1 if it
            was right.
    """

    config: Config
    model: CompositionModel
    words: Tensor
    feature_dim: int
    encoder: Encoder
    _: KW_ONLY
    epoch: int = 0
    bias: float = 0.0
    threshold: float | None = None
    calibration_temperature: float = 1.0
    factors: tuple[str, ...] = FACTORS
    word_sources: tuple[str, ...] = ()
    unseen_share: float = 0.5
    candidates: Tensor | None = None
    off_topic: OffTopicDetector | None = None
    trained_on: Tensor | None = None
    is_refitted: bool = False
    accuracy: Record | None = None
    held_out: Tensor | None = None

    @classmethod
    def untrained(
        cls, config: Config, space: CompositionSpace, words: Tensor, feature_dim: int, encoder: Encoder | None
    ) -> "Checkpoint":
        states, objects = words.tensor_split([len(space.states)])
        model = create_model(config.model, space, states, objects, feature_dim, config.finetune, **config.options)
        model.set_knowledge(config.knowledge())
        encoder = encoder or GivenFeatures(feature_dim)
        return cls(config, model, words, feature_dim, encoder, factors=factor_names(len(space.shape)))

    @property
    def space(self) -> CompositionSpace:
        """The model's names and pairs."""
        return self.model.space

    @property
    def backbone(self) -> Backbone:
        """The encoder, for what works only on images."""
        if not isinstance(self.encoder, Backbone):
            trained_on = "texts" if self.encoder.input == "text" else "given features"
            raise CocgeError(
                f"This model was trained on {trained_on}, so it has no backbone for images. Train on images."
            )
        return self.encoder

    @property
    def calibration(self) -> Calibration:
        return Calibration(bias=self.bias, temperature=self.calibration_temperature, unseen_share=self.unseen_share)

    @calibration.setter
    def calibration(self, fit: Calibration) -> None:
        self.bias, self.calibration_temperature, self.unseen_share = fit.bias, fit.temperature, fit.unseen_share

    def for_share(self, share: float | None) -> "Checkpoint":
        """The same model, calibrated for that unseen share if it is given."""
        return self if share is None else replace(self, bias=self.calibration.for_share(share).bias, unseen_share=share)

    def feasibility(self, first: int = 0, second: int = 1) -> Tensor:
        """rho ``[S, O]``, or of the factors ``first < second``: the model's own, or else that of the word vectors."""
        rho, plane = self.model.feasibility_between(first, second), self.space.between(first, second)
        if rho is None:
            words = self.words.split(list(self.space.shape))
            rho = feasibility(plane, words[first], words[second])
        impossible = self.model.knowledge.between(first, second).ruled_out(plane).to(rho.device)
        return rho.flatten().index_fill(0, impossible, least_feasibility(rho)).view(rho.shape)

    def feasibilities(self) -> dict[tuple[int, int], Tensor]:
        """Of each two factors, on the CPU."""
        return {sides: self.feasibility(*sides).cpu() for sides in combinations(range(len(self.space.shape)), 2)}

    def to(self, device: torch.device) -> "Checkpoint":
        """Move the model, the encoder and the detector to ``device``, and return this checkpoint."""
        self.model.to(device)
        self.encoder.to(device)
        if self.off_topic is not None:
            self.off_topic.to(device)
        return self

    def save(self, path: str | Path) -> None:
        """Write the one file that :meth:`load` needs."""
        if self.words.numel() == 0:
            raise CocgeError("This model could not be built again. Give Predictor.from_model its config and words.")
        tensors = {"words": self.words, **self.model.state_dict(prefix="model.")}
        optional = {"candidates": self.candidates, "trained_on": self.trained_on, "held_out": self.held_out}
        tensors |= {name: tensor for name, tensor in optional.items() if tensor is not None}
        if self.off_topic is not None:
            tensors |= self.off_topic.state_dict(prefix="off_topic.")
        tensors |= self.encoder.weights(prefix="backbone.")
        record: Record = {
            "config": without_places(self.config.to_record(), PATH_SETTINGS),
            "space": self.space.to_dict(),
            "feature_dim": self.feature_dim,
            "backbone": self.encoder.describe(),
            "epoch": self.epoch,
            "is_refitted": self.is_refitted,
            "accuracy": self.accuracy,
            "bias": self.bias,
            "threshold": self.threshold,
            "calibration_temperature": self.calibration_temperature,
            "factors": self.factors,
            "word_sources": self.word_sources,
            "unseen_share": self.unseen_share,
        }
        write_atomically(
            Path(path), pack(tensors, without_places(record, ["word_sources"]), kind=_KIND, version=_VERSION)
        )

    @classmethod
    def load(cls, path: str | Path) -> "Checkpoint":
        """From a run folder or its ``model.safetensors``: on the CPU, in evaluation mode, with no download."""
        cure = "Give the folder of a run that has finished at least one epoch."
        with model_file(path, kind=_KIND, version=_VERSION, if_missing=cure) as (tensors, record):
            record = migrations.checkpoint(record)
            encoder = restore_encoder(record["backbone"], section(tensors, "backbone."), record["feature_dim"])
            config, space = Config.from_record(record["config"]), CompositionSpace.from_dict(record["space"])
            with torch.random.fork_rng(devices=[]):
                loaded = cls.untrained(config, space, tensors["words"], record["feature_dim"], encoder)
            load_weights(config.model, loaded.model, section(tensors, "model."))
            loaded.epoch, loaded.bias, loaded.threshold = record["epoch"], record["bias"], record["threshold"]
            loaded.calibration_temperature = record["calibration_temperature"]
            loaded.unseen_share, loaded.candidates = (
                record["unseen_share"],
                tensors.get("candidates"),
            )
            if detector := section(tensors, "off_topic."):
                loaded.off_topic = OffTopicDetector(**detector)
            loaded.word_sources, loaded.trained_on = tuple(record["word_sources"]), tensors.get("trained_on")
            loaded.factors, loaded.is_refitted = tuple(record["factors"]), record["is_refitted"]
            loaded.accuracy, loaded.held_out = record.get("accuracy"), tensors.get("held_out")
        loaded.model.eval()
        return loaded


@contextmanager
def model_file(
    path: str | Path, *, kind: str, version: int, if_missing: str
) -> Iterator[tuple[dict[str, Tensor], Record]]:
    """The content of a run's model file. An error in building a model from it names the file."""
    path = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise CocgeError(f"{path} is missing. {if_missing}")
    content = unpack(path.read_bytes(), source=path, kind=kind, version=version)
    with restoring(path):
        yield content
