"""Classifiers that start from text vectors, with few labels, a vocabulary, or none."""

import json
import shutil
from itertools import product

import pytest
import torch
from torch.testing import assert_close

from cocge_pyg import Checkpoint, CocgeError, CompositionSpace, Config, Predictor, fit, train
from cocge_pyg.core.pair_prior import smoothed_log_prior
from cocge_pyg.data.words.text_encoders import TextEncoder
from cocge_pyg.encoders import GivenFeatures, names
from cocge_pyg.store.folder import RunFolder
from tests.encoders.test_transformers import saved

STATES, OBJECTS = ["a", "b", "c", "d"], ["v", "w", "x", "y", "z"]
VECTORS = dict(zip(STATES + OBJECTS, torch.eye(12), strict=False))
QUICK = {"vectors": VECTORS, "from_language": True, "whiten": 8, "lr_half_life": 5, "lr": 1e-2}
NAMES = [*((state, "*", "0") for state in STATES), *(("*", object_, "0") for object_ in OBJECTS)]


def photos(labels):
    """Image vectors that lie near their two names' text vectors, beside what all images share."""
    return torch.stack([VECTORS[s] + VECTORS[o] for s, o in labels]) * 0.1 + 1 + 0.01 * torch.randn(len(labels), 12)


def answered(predictor, labels):
    return [prediction.choices[0].names for prediction in predictor.predict_features(photos(labels))]


def test_a_name_without_a_photo_is_recognised_from_a_vocabulary_or_when_it_is_added():
    everything, labels = list(product(STATES, OBJECTS)), list(product(STATES[:3], OBJECTS)) * 8
    listed, plain = (fit(photos(labels), labels, **QUICK, refit=False, vocabulary=rows) for rows in (NAMES, []))
    assert (
        answered(listed, everything)
        == answered(plain.extended(states=["d"], vectors=VECTORS), everything)
        == everything
    )
    assert not listed.checkpoint.model.heads[0].weight[3].any()
    assert listed.checkpoint.model.heads[0].weight[0].any()


def test_a_fold_does_not_know_a_name_whose_only_photo_it_judges():
    labels = [*product(STATES[:2], OBJECTS[:2])] * 5 + [("c", "v"), ("d", "w"), ("a", "x"), ("b", "y"), ("a", "z")]
    plain, listed = (fit(photos(labels), labels, **QUICK, vocabulary=rows) for rows in ([], NAMES))
    assert [each.evaluation.deployed.pair.percent for each in (plain, listed)] == [80, 100]


def test_a_vocabularys_counts_are_the_prior():
    labels, counts = [*product(STATES[:2], OBJECTS[:2])] * 8, [("c", "x", "900"), ("c", "y", "90")]
    model = fit(photos(labels), labels, **QUICK, refit=False, vocabulary=counts).checkpoint.model
    ids = model.space.encode([("c", "x"), ("c", "y")])
    assert model.space.is_seen(ids).all()
    assert float(model.scores(photos(labels)).prior.links[0].term.take(ids).diff().exp()) == pytest.approx(
        0.1, rel=0.02
    )


def test_unseen_pairs_that_many_labels_seem_to_rule_out_are_as_likely_as_their_names():
    counts = {("a", "v"): 9000.0, ("b", "w"): 900.0, ("c", "x"): 90.0}
    space = CompositionSpace.from_pairs(list(counts))
    rho = space.seen_mask.view(3, 3).float()
    prior = smoothed_log_prior(space, torch.tensor([*counts.values()]), rho, (0, 1), independent=True, is_listed=False)
    assert float(prior.exp()[rho == 0].sum()) == pytest.approx(0.02)
    assert float((prior[0, 1] - prior[0, 2]).exp()) == pytest.approx(10, rel=0.1)


def test_co_cge_starts_from_the_texts_and_stays_on_the_factored_path():
    everything = list(product(STATES, OBJECTS))
    labels = [pair for number, pair in enumerate(everything) if number % 3] * 6
    settings = {"model": "cocge", "from_language": True, "path": "factored", "lr": 1e-9, "epochs": 1, "refit": False}
    unlearnt = fit(photos(labels), labels, vectors=VECTORS, **settings).checkpoint.model
    assert unlearnt.space.decode(unlearnt(photos(everything)).argmax(dim=1)) == everything


@pytest.mark.parametrize(("preset", "signed"), [("fast", True), ("ut-zappos", False)])
def test_only_the_papers_head_keeps_images_in_the_positive_orthant(preset, signed):
    labels, settings = [*product(STATES, OBJECTS)] * 4, {"model": "cocge", "epochs": 1, "refit": False, "words": []}
    model = fit(photos(labels), labels, vectors=VECTORS, preset=preset, **settings).checkpoint.model
    assert bool((model.embed_images(photos(labels)) < 0).any()) == signed
    assert Config.create("best", model="cocge", head_layers="3").options["from_language"]


def test_a_converging_run_keeps_its_last_epoch():
    labels, reports = [*product(STATES, OBJECTS)] * 4, []
    fit(photos(labels), labels, **QUICK, refit=False, callbacks=[reports.append])
    assert [report.is_best for report in reports] == [False] * 19 + [True]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, True),
        ({"backbone": "openai/clip-vit-base-patch32"}, True),
        ({"backbone": "vit_base_patch16_clip_224"}, False),
        ({"backbone": "facebook/dinov2-small"}, False),
        ({"words": "glove"}, False),
        ({"input": "text"}, False),
        ({"features": "x.npy"}, False),
    ],
)
def test_best_starts_from_language_wherever_it_can(settings, expected):
    config = Config.create("best", **settings)
    assert config.options["from_language"] == config.converge == expected


@pytest.fixture(scope="module", params=["Siglip", "CLIP"])
def flags(request, tmp_path_factory):
    saved(request.param, folder := tmp_path_factory.mktemp("towers"))
    return ["--backbone", folder, "--columns", "file,colour,shape", "--set", "lr_half_life=1", "--set", "whiten=8"]


def test_a_run_stores_its_encoder_once_resumes_and_reads_each_prompt_once(flags, labels, tmp_path, cocge, monkeypatch):
    def stop(report):
        if report.epoch == 2:
            raise KeyboardInterrupt

    monkeypatch.setenv("COCGE_CACHE", str(tmp_path / "cache"))
    prompts, plain, run = [], TextEncoder.__call__, RunFolder(tmp_path / "run")
    monkeypatch.setattr(TextEncoder, "__call__", lambda tower, texts: (prompts.extend(texts), plain(tower, texts))[1])
    settings = ["--set", "prompts={colour: 'something {}'}", "--set", "aliases={square: box}", "--epochs", 3]
    assert cocge("train", labels, "--out", run.path, *flags, *settings)[0] == 0
    with pytest.raises(KeyboardInterrupt):
        train(labels, tmp_path / "again", run.config(), callbacks=[stop])
    train(labels, tmp_path / "again", resume=True)
    assert_close(*(Checkpoint.load(each).model.state_dict() for each in (run.path, tmp_path / "again")))
    assert (len(prompts), {"something light blue", "a photo of a box."} <= set(prompts)) == (13, True)
    assert isinstance(Checkpoint.load(run.held_out).encoder, GivenFeatures)
    assert cocge("evaluate", run.path)[0] == 0
    assert (
        "colour=teal"
        in cocge("predict", run.path, labels.with_name("photos"), "--new-state", "teal", "--state", "teal")[1]
    )
    assert prompts[13:] == ["something teal"]


def test_photos_and_a_vocabulary_need_no_label(flags, labels, tmp_path, cocge):
    photos_, run = tmp_path / "photos", tmp_path / "run"
    shutil.copytree(next(labels.with_name("photos").iterdir()), photos_ / "2026" / "may")
    (tmp_path / "names.csv").write_text("Colour;Shape;Count\nRed;circle;30\nred;Circle;\nblue;;\n;square;\n")
    status, out, _ = cocge("train", photos_, "--vocabulary", tmp_path / "names.csv", "--out", run, *flags)
    assert (status, "its accuracy is unknown" in out, "its accuracy is unknown" in cocge("evaluate", run)[2]) == (
        0,
        True,
        True,
    )
    predictor = Predictor.load(run)
    assert predictor.space.names == (("Red", "blue"), ("circle", "square"))
    assert predictor.checkpoint.model.pairs[0].counts.tolist() == [31]
    assert len(predictor.predict(photos_)) == len(list(photos_.rglob("*.*"))) > 1
    assert json.loads(cocge("evaluate", run, "--labels", labels, "--json")[1])["deployed"]["pair"]["samples"] == 204
    if "clip" not in predictor.checkpoint.backbone.architecture["name"]:
        assert cocge("export", run, "--out", tmp_path / "onnx")[0] == 0


@pytest.mark.parametrize(
    ("rows", "message"),
    [("red,hat,1.234", "line 2: the count is '1.234'"), ("red,,5", "line 2: only a full row"), ("", "has no names")],
)
def test_a_doubtful_vocabulary_is_refused(rows, message, tmp_path):
    (tmp_path / "names.csv").write_text(f"state,object,count\n{rows}")
    with pytest.raises(CocgeError, match=message):
        Config.create("best", vocabulary=tmp_path / "names.csv")


def test_what_needs_language_is_refused_without_it(labels, tmp_path):
    config = Config.create("best", backbone="small-cnn", columns="file,colour,shape")
    with pytest.raises(CocgeError, match="need a model that starts from language"):
        train(labels, tmp_path, config.updated(vocabulary=NAMES))
    with pytest.raises(CocgeError, match="small-cnn has no text tower"):
        train(labels, tmp_path, config.updated(from_language=True))
    with pytest.raises(CocgeError, match="has no {} for the name"):
        names.prompts_of([["a"], ["b"]], ["x", "y"], {"x": "a photo"}, {})
