import io

import numpy as np
import pytest
import torch
from PIL import Image

from cocge_pyg import Predictor


def test_an_image_in_memory_gets_its_files_answer(finished, shapes):
    predictor, path = Predictor.load(finished.folder), next(shapes.glob("images/*/*.png"))
    (expected,) = predictor.predict(path)
    content, array = path.read_bytes(), np.array(Image.open(path))
    forms = [content, io.BytesIO(content), Image.open(path), array, torch.from_numpy(array).permute(2, 0, 1) / 255]
    bad, *together = predictor.predict([b"nonsense", *forms])
    assert (bad.choices, bad.error.partition(":")[0]) == ((), "images[0]")
    for found in [*together, *(predictor.predict(form)[0] for form in forms)]:
        assert (found.image, found.choices[0].state) == (None, expected.choices[0].state)
        assert found.choices[0].probability == pytest.approx(expected.choices[0].probability, abs=1e-5)
