"""Write a predictor as one ONNX model, from pixels to answers, that runs without PyTorch."""

from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from cocge_pyg.data.views import Preprocessing
from cocge_pyg.encoders.onnx_graph import FEATURES, backbone_graph, module_graph, open_session, require_onnx
from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.inference.predictor import Predictor
from cocge_pyg.inference.static_answers import Answers, answers_of
from cocge_pyg.utils.storage import Record, read_json, write_atomically, write_json

if TYPE_CHECKING:
    from onnx import ModelProto

_KIND, _VERSION = "cocge export", 1
_TOLERANCE = 1e-4


def export_onnx(predictor: Predictor, out: str | Path, *, topk: int = 5) -> Path:
    """Write ``model.onnx`` and ``model.json``, and return the former's path. It needs the extra ``onnx``.

    The model maps any number of images to the answers of ``predictor.predict``. The JSON has the names, and says how to
    prepare an image; ``examples/serve_onnx.py`` uses both.

    Args:
        predictor: It must be on the CPU. Its candidates, its unseen share and any added names are built in.
        out: The folder to write. An earlier export there is replaced.
        topk: How many pairs the model gives for each image, at most.
    """
    checkpoint, model_file, description = predictor.checkpoint, Path(out, "model.onnx"), Path(out, "model.json")
    backbone = checkpoint.backbone
    if checkpoint.model.seen_ids.device.type != "cpu":
        raise CocgeError("A model is exported from the CPU. Load it with device='cpu'.")
    if topk < 1:
        raise CocgeError(f"topk is {topk}. Give 1 or more.")
    require_onnx("Exporting a model")
    _prepare_folder(model_file, description)
    answers = answers_of(checkpoint, topk).eval()
    crop = backbone.preprocessing.crop
    pixels = torch.randint(256, (5, crop, crop, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        head = _checked_graph(answers, predictor, backbone(pixels))
    content = _joined(backbone_graph(backbone), head).SerializeToString()
    record = {
        "factors": predictor.factors,
        "states": predictor.space.states,
        "objects": predictor.space.objects,
        "further": predictor.space.names[2:],
        "unseen_share": predictor.unseen_share,
        "preprocessing": _recipe(backbone.preprocessing),
    }
    # The description marks the folder as ours, and must never stand beside another export's model.
    model_file.unlink(missing_ok=True)
    write_json(description, record, kind=_KIND, version=_VERSION)
    write_atomically(model_file, content)
    return model_file


def _checked_graph(answers: Answers, predictor: Predictor, features: Tensor) -> "ModelProto":
    """The graph of ``answers``, which has given ``predictor``'s probabilities for ``features [B, F]``."""

    def refusal(cause: str) -> CocgeError:
        return CocgeError(
            f"The model {predictor.checkpoint.config.model} cannot be exported: {cause}. "
            "Train the default model, or serve this one with Predictor."
        )

    try:
        graph = module_graph(answers, features[:2], FEATURES, answers.outputs, check_batch=True)
        session = open_session(graph.SerializeToString())
    except Exception as error:  # The exporter and the runtime raise many unrelated types.
        raise refusal(f"PyTorch cannot turn its scoring into ONNX ({reason(error.__cause__ or error)})") from error
    for batch in features[:1], features:
        found = session.run(["probabilities"], {FEATURES: batch.numpy()})[0]
        for row, prediction in zip(found, predictor.predict_features(batch, topk=answers.topk), strict=True):
            if not all(abs(a - b.probability) <= _TOLERANCE for a, b in zip(row, prediction.choices, strict=False)):
                raise refusal("in ONNX it gives other probabilities")
    return graph


def _joined(backbone: "ModelProto", head: "ModelProto") -> "ModelProto":
    from onnx import compose

    head = compose.add_prefix(head, "head.", rename_inputs=False, rename_outputs=False)
    return compose.merge_models(backbone, head, [(FEATURES, FEATURES)], name="cocge", producer_name="cocge_pyg")


def _prepare_folder(model_file: Path, description: Path) -> None:
    if model_file.parent.is_file() or model_file.parent.suffix == ".onnx":
        raise CocgeError(
            f"{model_file.parent} names a file. Give a folder for {model_file.name} and {description.name}."
        )
    if model_file.exists() or description.exists():
        try:
            read_json(description, kind=_KIND, version=_VERSION)
        except CocgeError as error:
            other = description if description.exists() else model_file
            raise CocgeError(f"{other} is not from an earlier export. Choose another folder.") from error
    model_file.parent.mkdir(parents=True, exist_ok=True)


def _recipe(view: Preprocessing) -> Record:
    """Stretching the whole image is a squash that crops nothing."""
    return {
        "mode": "squash" if view.whole else view.crop_mode,
        "resize": view.crop if view.whole else view.resize,
        "crop": view.crop,
        "interpolation": view.interpolation,
        "fill": [round(255 * value) for value in view.mean],
    }
