"""Answers about a run's own images from models that lacked them. They stand in for a model that has learnt them all."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from cocge_pyg.core.calibration import Calibration
from cocge_pyg.core.label_sets import shows_seen_pair, true_names
from cocge_pyg.errors import CocgeError
from cocge_pyg.inference.answering import Contest
from cocge_pyg.inference.answers import Prediction
from cocge_pyg.inference.assembly import choices
from cocge_pyg.inference.calibration import Trial, fit_calibration, fit_confidence
from cocge_pyg.store.checkpoint import Checkpoint
from cocge_pyg.utils.storage import pack, restoring, unpack, write_atomically

_KIND, _VERSION = "cocge cross-validation", 1
KEPT_ANSWERS = 25
_IMAGES_AT_ONCE = 256


@dataclass(frozen=True)
class Fold:
    """A model, and ``images`` that it has not learnt, with their ``features [N, F]`` and encoded ``labels``."""

    checkpoint: Checkpoint
    images: Sequence[str]
    features: Tensor
    labels: Tensor


@dataclass(frozen=True)
class CrossValidation:
    """Seen and unseen pairs are kept apart, so that the answers can follow any unseen share.

    Attributes:
        splits: Those that the deployed model has learnt.
        scores, ids: ``[N, 2, k]``, each image's best seen (0) and unseen (1) pairs.
        totals: ``[N, 2]``, the log-sum-exp of all their scores at the calibration's temperature.
        seen: ``[N]`` bool, whether the model that answered had seen the image's true pair.
        off_topic: ``[N]`` bool, or empty if the models had no detector.
    """

    images: tuple[str, ...]
    splits: tuple[str, ...]
    calibration: Calibration
    scores: Tensor
    ids: Tensor
    totals: Tensor
    seen: Tensor
    off_topic: Tensor

    @classmethod
    @torch.no_grad()
    def of(
        cls, folds: Sequence[Fold], splits: tuple[str, ...], share: float, earlier: Calibration
    ) -> "CrossValidation":
        """Calibrate the folds' models together, and take their answers. See :func:`fit_calibration`."""
        contests = [(fold, Contest.deployed(fold.checkpoint)) for fold in folds]
        trials = [Trial.of(contest.model, contest.candidates, fold.features, fold.labels) for fold, contest in contests]
        fit = fit_calibration(trials, share, earlier)
        batches = [
            (c.model.scores(part), c.candidates) for f, c in contests for part in f.features.split(_IMAGES_AT_ONCE)
        ]
        best = zip(*(batch.best(KEPT_ANSWERS, candidates) for batch, candidates in batches), strict=True)
        scores, ids = (torch.cat(parts).cpu() for parts in best)
        firsts = zip(folds, ids[..., 0].split([len(fold.images) for fold in folds]), strict=True)
        is_right = torch.cat([true_names(f.checkpoint.space, f.labels.cpu(), first).all(dim=0) for f, first in firsts])
        sums = [partial(batch.totals, candidates=candidates) for batch, candidates in batches]
        fit = fit_confidence(fit, scores[..., 0], is_right, sums)
        totals = torch.cat([part([fit.temperature])[0].cpu() for part in sums])
        seen = torch.cat([shows_seen_pair(fold.checkpoint.space, fold.labels.cpu()) for fold in folds])
        flags = [detector.to(f.features.device)(f.features) for f in folds if (detector := f.checkpoint.off_topic)]
        off_topic = torch.cat(flags).cpu() if len(flags) == len(folds) else seen[:0]
        images = tuple(image for fold in folds for image in fold.images)
        return cls(images, splits, fit, scores, ids, totals, seen, off_topic)

    def predictions(self, checkpoint: Checkpoint, topk: int) -> list[Prediction]:
        """Each image's ``topk`` best pairs, as ``predict`` gives them at the deployed ``checkpoint``'s unseen share."""
        if not 1 <= topk <= (most := self.ids.shape[2]):
            raise CocgeError(f"topk is {topk}. Give 1 to {most}, which is how many answers the run has kept.")
        fit = self.calibration.for_share(checkpoint.unseen_share)
        shift = torch.tensor([0, fit.bias / fit.temperature], dtype=torch.float64)
        logits = (self.scores / fit.temperature + shift[:, None]).flatten(1)
        best, places = (part[:, :topk] for part in logits.sort(dim=1, descending=True, stable=True))
        log_chances = best - (self.totals + shift).logsumexp(dim=1, keepdim=True)
        ids = self.ids.flatten(1).gather(1, places)
        found = choices(checkpoint.space, ids, log_chances, places < most, checkpoint.feasibilities())
        flags = self.off_topic.tolist() or [None] * len(self.images)
        return [Prediction(best, off_topic=flag) for best, flag in zip(found, flags, strict=True)]

    def save(self, path: Path) -> None:
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        record = {"images": self.images, "splits": self.splits, "calibration": asdict(self.calibration)}
        write_atomically(path, pack(tensors, record, kind=_KIND, version=_VERSION))

    @classmethod
    def load(cls, path: Path) -> "CrossValidation":
        tensors, record = unpack(path.read_bytes(), source=path, kind=_KIND, version=_VERSION)
        with restoring(path):
            return cls(
                tuple(record["images"]), tuple(record["splits"]), Calibration(**record["calibration"]), **tensors
            )
