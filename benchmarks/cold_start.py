"""The time from starting a process to the first photo's answer, beside that of importing PyTorch."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

from default_model import Figures, in_turns
from stand_ins import labelled_photos, random_preset

from cocge_pyg import Predictor, export_onnx, train


def cold_start(rounds: int, *, tiny: bool = False) -> Figures:
    """For the preset fast. ``libraries`` only imports what its model and its encoder are made of."""
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, COCGE_CACHE=name):
        folder = Path(name)
        labels, words = labelled_photos(folder, 48)
        run = train(labels, folder / "run", random_preset("fast", folder, tiny=tiny, words=[words], epochs=1)).folder
        export_onnx(Predictor.load(run, device="cpu"), folder / "served")
        photo = next(folder.glob("*.jpg"))
        commands: dict[str, list[object]] = {
            "import": ["-c", "import torch"],
            "libraries": ["-Wignore", "-c", "import torch_geometric; from transformers import Dinov2Model"],
            "cold_start": ["-m", "cocge_pyg", "predict", run, photo, "--device", "cpu"],
            "export": [folder / "served" / "serve_onnx.py", photo],
        }
        start = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
        seconds = in_turns({key: partial(start, [sys.executable, *map(str, c)]) for key, c in commands.items()}, rounds)
    ratios = {f"{key}_over_import": value / seconds["import"] for key, value in seconds.items() if key != "import"}
    return ratios | {f"{key}_seconds": value for key, value in seconds.items()}
