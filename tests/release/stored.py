"""Tiny files of every stored format, with the answers that they gave when they were written.

``python -m tests.release.stored`` adds this release's archive. Run it when a format's version changes, and never
replace the archive of a release that is out: users have files like those in it.
"""

import contextlib
import json
import os
import shutil
import tempfile
import zlib
from pathlib import Path

import torch
from PIL import Image

import cocge_pyg
from cocge_pyg import CompositionSpace, Config, Predictor, evaluate, export_onnx, train
from cocge_pyg.captioning import CaptionConfig, Describer, train_captioner, write_survey
from cocge_pyg.models import create_model, list_models, model_options

ARCHIVES = sorted(Path(__file__).parent.glob("stored-*.zip"))
RUNS = ("frozen", "finetuned", "factors", "tuned", "language")
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200), "grey": (120, 120, 120)}
SHAPES = {"bar": (0, 6, 16, 10), "post": (6, 0, 10, 16), "dot": (5, 5, 11, 11), "corner": (0, 0, 8, 8)}


def photos(run):
    return sorted(Path(run).glob("data/*-0.png"))


def predictions(run):
    return [
        [[*choice.names, choice.probability] for choice in prediction.choices]
        for prediction in Predictor.load(run, device="cpu").predict(photos(run), topk=2)
    ]


def captions(run):
    return [item.caption for item in Describer.load(run, device="cpu").describe(photos(run))]


def _values(name, *shape):
    """The same on every platform, unlike a random generator's."""
    steps = torch.arange(torch.Size(shape).numel(), dtype=torch.float64) + zlib.crc32(name.encode()) % 1000
    return (steps.square() % 1009 / 1009 - 0.5).view(shape)


def model_behaviour(name, world, options):
    """Its tensors' shapes, and its scores with made-up weights. Real ones would take megabytes for each model."""
    seen, unseen = [("a", "x"), ("a", "y"), ("b", "y"), ("c", "x")], [("b", "x")]
    space = CompositionSpace.from_pairs(seen, None if world == "open" else unseen)
    model = create_model(name, space, _values("s", 3, 4), _values("o", 2, 4), 6, **options).double().eval()
    state = model.state_dict()
    for key, tensor in state.items():
        if tensor.is_floating_point() and key != "edges":  # Those are the numbers of factors.
            tensor.copy_(_values(key, *tensor.shape) + key.endswith(("var", "deviation")))
    model.load_state_dict(state)
    scores = model(_values("features", 2, 6)).flatten().tolist()
    return {"shapes": {key: list(tensor.shape) for key, tensor in state.items()}, "scores": scores}


def _draw(folder):
    folder.mkdir(parents=True)
    rows = []
    for colour, rgb in COLOURS.items():
        for shape, box in SHAPES.items():
            for index in range(5):
                image = Image.new("RGB", (16, 16), (10 * index,) * 3)
                image.paste(rgb, box)
                image.save(folder / f"{colour}-{shape}-{index}.png")
                rows.append(f"{colour}-{shape}-{index}.png,{colour},{shape},a {colour} {shape}\n")
    (folder / "labels.csv").write_text("".join(["image,state,object,caption\n", *rows]))
    vectors = (" ".join([name, *(f"{v:.3f}" for v in _values(name, 4))]) for name in [*COLOURS, *SHAPES])
    (folder / "words.txt").write_text("\n".join(vectors))
    return folder / "labels.csv"


def _with_a_third_factor(table):
    """Some of its cells are empty, and some hold two names."""
    header, *rows = table.read_text().splitlines()
    thirds = ["red", "green", "", "red|green", "green", "red", "red"]
    table.write_text("\n".join([f"{header},third", *(f"{row},{thirds[n % 7]}" for n, row in enumerate(rows))]))
    return table


def _stop_in_mid_tuning(report):
    if report.figures.get("tuned"):
        raise InterruptedError


def _write_everything():
    import transformers

    from tests.encoders.test_transformers import saved

    saved("Siglip", Path("towers"))
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1, "image_size": 16, "patch_size": 8}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes, initializer_range=0.2)).save_pretrained("backbone")
    Path("backbone/preprocessor_config.json").write_text('{"size": 16}')
    common = {"backbone": "backbone", "batch_size": 16, "lr": 1e-2, "device": "cpu"}
    alone = common | {"refit": False}
    any_labels = {"factors": "state,object,third", "partial": True, "separator": "|"}
    configs = {
        "frozen": Config.create("best", **common, image_size=16, pooled_layers=[1], hidden=8, embedding=8),
        "finetuned": Config.create("none", **alone, finetune=True, backbone_lr=3e-3, hard_mask=True),
        "factors": Config.create("best", **alone, **any_labels, image_size=16, whiten=8, width=8),
        "tuned": Config.create("accurate", **alone, image_size=16, pooled_layers=[1, 2], width=8, tune_blocks=1),
        "language": Config.create("best", **common | {"backbone": "towers"}, whiten=8, extraction="rotated-int8"),
    }
    expected = {}
    for run, config in configs.items():
        table = _draw(Path(run, "data"))
        table = _with_a_third_factor(table) if config.factors else table
        with contextlib.suppress(InterruptedError):
            train(table, run, config.updated(epochs=8), callbacks=[_stop_in_mid_tuning])
        description = Path(run, "run.json")  # It names the word vectors by this machine's path.
        description.write_text(description.read_text().replace(f"{Path.cwd()}/", ""))
        expected[run] = {"predictions": predictions(run), "figures": evaluate(run, split="val").metrics.to_dict()}
    export_onnx(Predictor.load("factors"), "export", topk=2)
    small = {"width": 12, "judge_width": 8, "judge_word_width": 4, "grid": 2, "min_count": 1, "dropout": 0}
    config = CaptionConfig(**common, **small, judge_epochs=2, mle_epochs=30, tune_epochs=1)
    train_captioner(_draw(Path("captions", "data")), "captions", config)
    write_survey("captions", "survey", pairs=4)
    key = json.loads(Path("survey/key.json").read_text())
    answers = {"format": "cocge survey answers", "version": 1, "survey": key["survey"], "rater": "a"}
    Path("survey/answers.json").write_text(json.dumps(answers | {"choices": [1 - key["right"][0], *key["right"][1:]]}))
    expected["captions"] = captions("captions")
    expected["models"] = [
        [name, world, model_options(name), model_behaviour(name, world, {})]
        for name in list_models()
        for world in ("open", "closed")
    ]
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(f"stored-{cocge_pyg.__version__}")
    if Path(f"{archive}.zip").exists():
        raise SystemExit(f"{archive}.zip exists. Raise the package's version first.")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["COCGE_CACHE"] = "cache"
        torch.manual_seed(0)
        _write_everything()
        shutil.make_archive(str(archive), "zip")
