"""Write a predictor as one ONNX model, from pixels to answers, that runs without PyTorch."""

import re
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from cocge_pyg.encoders.onnx_graph import FEATURES, backbone_graph, module_graph, open_session
from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.inference.predictor import Predictor
from cocge_pyg.inference.static_answers import Answers, answers_of
from cocge_pyg.pixels.views import Preprocessing
from cocge_pyg.utils.storage import Record, read_json, write_atomically, write_json

if TYPE_CHECKING:
    from onnx import ModelProto

_KIND, _VERSION = "cocge export", 1
_TOLERANCE = 1e-4
_KNOWN, _SCRIPT, _READER = "known", "serve_onnx.py", "cocge_reader"
_READERS_MODULES = (
    "errors",
    "utils/file_kinds",
    "pixels/appearance",
    "pixels/decoding",
    "pixels/reading",
    "pixels/views",
)
_REQUIREMENTS = "numpy\nonnxruntime>=1.20\npillow>=11.3\npillow-heif>=0.16\ntifffile>=2023.7\n"


def export_onnx(predictor: Predictor, out: str | Path, *, topk: int = 5) -> Path:
    """Write ``model.onnx`` and ``model.json``, and return the former's path.

    The model maps any number of images to the answers of ``predictor.predict``. The JSON has the names, and says how to
    prepare an image. Beside them go ``serve_onnx.py``, which uses both, and the reader of photos that it needs.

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
    _write_server(model_file.parent)
    write_atomically(model_file, content)
    return model_file


def _write_server(folder: Path) -> None:
    """The very modules that read photos for ``predict``, as a package of their own."""
    files = {f"{_READER}/{module.rpartition('/')[2]}.py": module for module in _READERS_MODULES}
    (folder / _READER).mkdir(exist_ok=True)
    for name, module in (files | {_SCRIPT: "inference/serve_onnx"}).items():
        code = (resources.files("cocge_pyg") / f"{module}.py").read_text(encoding="utf-8")
        write_atomically(folder / name, re.sub(r"from cocge_pyg(\.\w+)?\.", f"from {_READER}.", code).encode())
    write_atomically(folder / _READER / "__init__.py", b"")
    write_atomically(folder / _READER / "requirements.txt", _REQUIREMENTS.encode())


def _checked_graph(answers: Answers, predictor: Predictor, features: Tensor) -> "ModelProto":
    """The graph of ``answers``, which has given ``predictor``'s probabilities for ``features [B, F]``."""

    def refusal(cause: str) -> CocgeError:
        return CocgeError(
            f"The model {predictor.checkpoint.config.model} cannot be exported: {cause}. "
            "Train the default model, or serve this one with Predictor."
        )

    try:
        nothing = torch.full((3, len(predictor.factors)), -1)
        graph = module_graph(answers, {FEATURES: features[:3], _KNOWN: nothing}, answers.outputs, check_batch=True)
        _make_optional(graph, nothing[:1])
        session = open_session(graph.SerializeToString())
    except Exception as error:  # The exporter and the runtime raise many unrelated types.
        raise refusal(f"PyTorch cannot turn its scoring into ONNX ({reason(error.__cause__ or error)})") from error
    for batch in features[:1], features:
        found = session.run(["probabilities"], {FEATURES: batch.numpy()})[0]
        for row, prediction in zip(found, predictor.predict_features(batch, topk=answers.topk), strict=True):
            if not all(abs(a - b.probability) <= _TOLERANCE for a, b in zip(row, prediction.choices, strict=False)):
                raise refusal("in ONNX it gives other probabilities")
    return graph


def _make_optional(graph: "ModelProto", nothing: Tensor) -> None:
    """The input ``known`` gets a default of one row, which is repeated for the batch."""
    from onnx import helper, numpy_helper

    for node in graph.graph.node:
        node.input[:] = [f"all_{_KNOWN}" if name == _KNOWN else name for name in node.input]
    steps = [
        helper.make_node("Shape", [FEATURES], ["rows"], end=1),
        helper.make_node("Constant", [], ["columns"], value_ints=[nothing.shape[1]]),
        helper.make_node("Concat", ["rows", "columns"], ["known_shape"], axis=0),
        helper.make_node("Expand", [_KNOWN, "known_shape"], [f"all_{_KNOWN}"]),
    ]
    for step in reversed(steps):
        graph.graph.node.insert(0, step)
    graph.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "known_rows"
    graph.graph.initializer.append(numpy_helper.from_array(nothing.numpy(), _KNOWN))


def _joined(backbone: "ModelProto", head: "ModelProto") -> "ModelProto":
    from onnx import compose

    default = head.graph.initializer.pop()  # It must keep its input's name.
    head = compose.add_prefix(head, "head.", rename_inputs=False, rename_outputs=False)
    whole = compose.merge_models(backbone, head, [(FEATURES, FEATURES)], name="cocge", producer_name="cocge_pyg")
    whole.graph.initializer.append(default)
    return whole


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
    if (script := model_file.with_name(_SCRIPT)).exists() and _READER.encode() not in script.read_bytes():
        raise CocgeError(f"{script} is not from an earlier export. Move it, or choose another folder.")
    model_file.parent.mkdir(parents=True, exist_ok=True)


def _recipe(view: Preprocessing) -> Record:
    """Stretching the whole image is a squash that crops nothing."""
    return {
        "mode": "squash" if view.whole else view.crop_mode,
        "resize": view.crop if view.whole else view.resize,
        "crop": view.crop,
        "interpolation": view.interpolation,
        "fill": [round(255 * value) for value in view.mean],
        "draft": view.draft,
    }
