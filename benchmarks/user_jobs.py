"""What users run, from photo files to answers, for gpu_check.py."""

import os
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from stand_ins import THUMBNAIL, labelled_photos, random_preset

from cocge_pyg import Predictor, train
from cocge_pyg.data.images import pixel_batches
from cocge_pyg.encoders import Backbone
from cocge_pyg.encoders._engines import engine
from cocge_pyg.encoders.features import BATCH_SIZE

JOBS: dict[str, dict[str, Any]] = {
    "default_model": {},
    "tuning": {"tune_blocks": 2, "tune_epochs": 1},
    "fine_tuning": {"finetune": True, "batch_size": 32},
}
_PHOTO, _COMPARED, _TOLERANCE = (1024, 768), 4, 1e-3


def check_job(name: str, device: torch.device, small: bool, scratch: Path) -> dict[str, Any]:
    """The encoder of the preset best, with random weights. Its answers on the device must be those on the CPU."""
    if not (labels := scratch / "labels.csv").exists():
        labelled_photos(scratch, 48 if small else 512, THUMBNAIL if small else _PHOTO)
    paths, settings = sorted(scratch.glob("*.jpg")), JOBS[name] | {"epochs": 2, "refit": name == "default_model"}
    config = random_preset("best", scratch, tiny=small, device=str(device), words=[scratch / "words.txt"], **settings)
    with patch.dict(os.environ, COCGE_CACHE=str(scratch / name / "cache")):
        started = time.perf_counter()
        run = train(labels, scratch / name / "run", config.updated(extraction="exact")).folder
        trained, predictor = time.perf_counter(), Predictor.load(run, device=str(device))
        loaded = time.perf_counter()
        found = list(predictor.predict(paths))
        answered = time.perf_counter()
        expected = Predictor.load(run, device="cpu").predict(paths[:_COMPARED])
        pairs = zip(expected, found[:_COMPARED], strict=True)
        error = max(abs(ours.choices[0].probability - theirs.choices[0].probability) for ours, theirs in pairs)
    verdict = {"status": "passed"} if error <= _TOLERANCE else {"status": "failed", "reason": "the CPU disagrees"}
    return verdict | {
        "probability_error": error,
        "training_seconds": trained - started,
        "photos_per_second": len(paths) / (answered - loaded),
        "share_waiting_for_decoding": _waiting_share(predictor.checkpoint.backbone, paths),
    }


def _waiting_share(backbone: Backbone, paths: list[Path]) -> float:
    """Of an extraction's time, the part in which the device has no batch to work on."""
    run, busy, started = engine(backbone), 0.0, time.perf_counter()
    batches = ([(path, None) for path in paths[at : at + BATCH_SIZE]] for at in range(0, len(paths), BATCH_SIZE))
    for pixels in pixel_batches(batches, backbone.preprocessing):
        before = time.perf_counter()
        run(pixels)
        busy += time.perf_counter() - before
    return 1 - busy / (time.perf_counter() - started)
