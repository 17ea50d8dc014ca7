"""A row of the training log: how good its epoch is, and the calibration that it holds."""

from dataclasses import replace

from torch import Tensor

from cocge_pyg._utils.storage import Record
from cocge_pyg.inference.answering import Contest
from cocge_pyg.runs.checkpoint import Checkpoint

FIGURES = ("auc", "best_hm", "best_seen", "best_unseen")


def merit(row: Record) -> tuple[float, float]:
    """Seen accuracy breaks ties, which matters where no unseen pair is ever right and the AUC stays 0."""
    return row["criterion"], row["seen_only"] or 0


def fitted_calibration(contest: Contest, features: Tensor, labels: Tensor, share: float) -> Record:
    fit = contest.calibrate(features, labels, share)
    return {"calibration_temperature": fit.temperature, "calibration_bias": fit.bias, "unseen_share": share}


def as_of(row: Record, checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint with an epoch's number and calibration."""
    return replace(
        checkpoint,
        epoch=row["epoch"],
        bias=row["calibration_bias" if "calibration_bias" in row else "bias"],
        threshold=row["threshold"],
        calibration_temperature=row["calibration_temperature"],
        unseen_share=row.get("unseen_share"),
    )
