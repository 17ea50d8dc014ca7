"""Keep each row's bootstrap draws in a file, so that rows can be compared after their runs have been deleted."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from bootstrap import Outcomes, photos_of, resampled_aucs, resamples
from runner import read_table
from torch import Tensor

from cocge_pyg import Checkpoint, Evaluation, hard_mask
from cocge_pyg.datasets import FeatureDataset, Splits
from cocge_pyg.scripting import records_csv


class Draws(NamedTuple):
    """The mean AUC over the seeds, on the whole split and on each resample ``[R]``."""

    auc: float
    resampled: Tensor


def outcomes(run: Path, found: Evaluation, data: FeatureDataset, mask_from: Path | None) -> Outcomes:
    """Among the candidates that the evaluation ``found`` had, which a hard mask may have thinned."""
    checkpoint, allowed = Checkpoint.load(run), None
    if found.threshold is not None:
        rho = (Checkpoint.load(mask_from) if mask_from else checkpoint).feasibility()
        allowed = hard_mask(checkpoint.space, rho, found.threshold)
    return Outcomes(checkpoint.model, data, allowed=allowed)


def drawn(
    runs: Sequence[Path], found: Sequence[Evaluation], masks: Sequence[Path | None], splits: Splits, count: int
) -> Draws:
    """Every row of a data set's split gets the same resamples, which is what pairs them."""
    logging.getLogger("cocge_pyg.core.metrics").setLevel(logging.ERROR)  # Each resample would warn of close scores.
    seeds = []
    for run, result, mask in zip(runs, found, masks, strict=True):
        data = FeatureDataset.of_run(
            run, result.split, data=splits, world="open" if result.world == "open" else "closed"
        )
        seeds.append(outcomes(run, result, data, mask))
    samples = [torch.arange(len(data)), *resamples(photos_of(splits.source, data.paths), count)]
    aucs = resampled_aucs(seeds, samples)
    return Draws(float(aucs[0]), aucs[1:])


def read_draws(path: Path) -> dict[tuple[str, str], Draws]:
    """By data set and row."""
    return {
        (row["dataset"], row["row"]): Draws(float(row["auc"]), torch.tensor([*map(float, row["resampled"].split())]))
        for row in read_table(path)
    }


def write_draws(path: Path, draws: Mapping[tuple[str, str], Draws]) -> None:
    rows = [
        {"dataset": dataset, "row": row, "auc": f"{auc:.3f}", "resampled": " ".join(f"{x:.3f}" for x in resampled)}
        for (dataset, row), (auc, resampled) in draws.items()
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(records_csv(rows), encoding="utf-8")
