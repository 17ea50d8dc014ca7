import shutil

import pytest
import torch
from torch.testing import assert_close

from cocge_pyg import Checkpoint, CocgeError, CompositionSpace, Config, Predictor, evaluate, fit, train
from cocge_pyg.encoders.features import extract_features
from cocge_pyg.inference.queries import parse_query
from cocge_pyg.models import list_models
from cocge_pyg.store.folder import RunFolder
from tests.helpers import FEATURES, make_space, quick_config
from tests.models.test_contract import narrow


@pytest.fixture(scope="module")
def predictor(own_run):
    return Predictor.load(own_run, device="cpu")


@pytest.fixture(scope="module")
def photos(labels):
    return sorted(labels.parent.glob("photos/*/*.png"))[::9]


@torch.no_grad()
def plain_probabilities(predictor, paths):
    """``[N, S, O]``."""
    checkpoint = predictor.checkpoint
    scores = checkpoint.model(extract_features(checkpoint.backbone, paths)).double()
    logits = (scores + checkpoint.bias * (~predictor.space.seen_mask).double()) / checkpoint.calibration_temperature
    return logits.softmax(dim=1).view(-1, *predictor.space.shape)


def test_streamed_choices_equal_a_plain_softmax(predictor, photos, monkeypatch):
    monkeypatch.setattr("cocge_pyg.core.scores._BLOCK_SCORES", 50)
    monkeypatch.setattr("cocge_pyg.inference.predictor._IMAGES_AT_ONCE", 7)
    space, expected = predictor.space, plain_probabilities(predictor, photos).flatten(1).topk(3)
    for prediction, chances, ids in zip(predictor.predict(photos, topk=3), *expected, strict=True):
        assert [(choice.state, choice.object) for choice in prediction.choices] == space.decode(ids)
        assert [choice.probability for choice in prediction.choices] == pytest.approx(chances.tolist(), abs=1e-4)
        assert [choice.seen for choice in prediction.choices] == space.seen_mask[ids].tolist()
        assert [choice.feasibility for choice in prediction.choices] == predictor.feasibility.flatten()[ids].tolist()


def test_a_known_label_makes_probabilities_conditional(predictor, photos):
    row = plain_probabilities(predictor, photos[:1])[0, predictor.space.states.index("light blue")]
    choices = predictor.predict(photos[0], state="Light_Blue", topk=99)[0].choices
    assert [c.probability for c in choices] == pytest.approx((row / row.sum()).sort(descending=True).values, abs=1e-4)
    with pytest.raises(CocgeError, match="Unknown shape 'sqare'. Did you mean 'square'"):
        predictor.predict(photos[0], object="sqare")


def test_low_confidence_is_unsure(predictor, photos):
    chances = sorted(prediction.choices[0].probability for prediction in predictor.predict(photos))
    assert sum(prediction.unsure for prediction in predictor.predict(photos, unsure_below=chances[5])) == 5


def test_an_unreadable_image_loses_no_other(predictor, photos, tmp_path):
    (tmp_path / "bad.jpg").write_text("not an image")
    first, bad, gone, last = predictor.predict([photos[0], tmp_path / "bad.jpg", tmp_path / "gone.jpg", photos[1]])
    assert (bad.choices, "corrupt" in bad.error, "missing" in gone.error) == ((), True, True)
    expected = [prediction.choices[0].probability for prediction in predictor.predict(photos[:2])]
    assert [first.choices[0].probability, last.choices[0].probability] == pytest.approx(expected, abs=1e-4)


def test_it_needs_only_the_run_folder(labels, photos, tmp_path):
    data = shutil.copytree(labels.parent, tmp_path / "data")
    train(data, tmp_path / "run", quick_config(columns="file,colour,shape", epochs=1))
    before, figures = Predictor.load(tmp_path / "run").predict(photos), evaluate(tmp_path / "run")
    shutil.rmtree(data)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert Predictor.load(moved).predict(photos) == before
    with pytest.raises(CocgeError, match="with --data"):
        evaluate(moved)
    assert evaluate(moved, data=labels) == figures


@pytest.mark.parametrize(
    ("query", "cells"),
    [
        ("light blue ring", lambda p: p[:, 3, 3]),
        ("Ring light_blue", lambda p: p[:, 3, 3]),
        ("ring", lambda p: p[:, :, 3].sum(1)),
    ],
)
def test_retrieval_ranks_by_probability(query, cells, predictor, photos, tmp_path, caplog):
    (tmp_path / "bad.jpg").touch()
    chances, rows = cells(plain_probabilities(predictor, photos)).topk(4)
    matches = predictor.retrieve(query, [tmp_path, *photos], topk=4)
    assert [match.image for match in matches] == [photos[row] for row in rows]
    assert [match.probability for match in matches] == pytest.approx(chances.tolist(), abs=1e-4)
    assert "bad.jpg" in caplog.text


def test_a_new_name_with_a_known_words_vector_behaves_like_that_word(predictor, photos):
    wider = predictor.extended(states=["navy", "Blue"])
    assert set(wider.space.states) - set(predictor.space.states) == {"navy"}
    chances = plain_probabilities(wider, photos)
    navy, blue = (chances[:, wider.space.states.index(name)].sum(dim=1).log() for name in ("navy", "blue"))
    assert torch.corrcoef(torch.stack([navy, blue]))[0, 1] > 0.95
    with pytest.raises(CocgeError, match="no vector for 'mauve'"):
        predictor.extended(states=["mauve"])


@pytest.mark.parametrize("world", ["open", "closed"])
@pytest.mark.parametrize("name", list_models())
def test_new_names_leave_the_old_pairs_scores_nearly_alone_or_are_refused(name, world):
    space, config = make_space(12, 11, world=world), Config.create(model=name, **narrow(name))
    old = Predictor(Checkpoint.untrained(config, space, torch.randn(23, 16), FEATURES, None), device="cpu")
    old.checkpoint.model.end_epoch()
    new = {"states": ["a"], "objects": ["o005b"], "vectors": {"a": torch.randn(16), "o005b": torch.randn(16)}}
    if name in ("aop", "symnet", "kg-sp", "visual-product"):
        with pytest.raises(CocgeError, match="cannot take new ones"):
            old.extended(**new)
        return
    wider, features = old.extended(**new), torch.randn(5, FEATURES)
    assert wider.space.num_pairs == space.num_pairs + 24
    before = old.checkpoint.model(features)
    after = wider.checkpoint.model(features, wider.space.encode(space.decode(space.pair_ids)))
    assert (after - before).norm() <= 0.25 * (before - before.mean(dim=1, keepdim=True)).norm() + 1e-5


@pytest.mark.parametrize("model", ["cocge", "visual-product"])
def test_fit_takes_tensors_and_leaves_no_file(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pairs = [(s, o) for s in "abcd" for o in "wxyz" if (s, o) != ("a", "w")] * 4
    features = torch.randn(60, 9)
    predictor = fit(features.numpy(), pairs, model=model, epochs=2, impossible=[("a", "w")])
    assert list(tmp_path.iterdir()) == []
    choices = predictor.predict_features(features[:1], topk=99)[0].choices
    assert {(choice.state, choice.object) for choice in choices} == set(pairs)
    predictor.save("model.safetensors")
    assert Predictor.load("model.safetensors").predict_features(features[:1], topk=99)[0].choices == choices
    assert_close(predictor.feasibility[0, 0].item(), -1.0)
    with pytest.raises(CocgeError, match="Row 0 of the features has a NaN"):
        fit(features / 0, pairs)


def test_a_model_that_cannot_compose_still_predicts_its_seen_pairs():
    seen = [(s, o) for s in "Aabc" for o in "wxyz" if (s, o) not in [("A", "w"), ("a", "x")]]
    # The one unseen sample looks like ("b", "x"), which is nearer to the other unseen pair than to its own.
    rows, labels = [*range(14)] * 8 + [seen.index(("b", "x"))], seen * 8 + [("A", "w")]
    splits = ["train"] * 98 + ["val"] * 15
    predictor = fit(torch.eye(14)[rows], labels, splits=splits, epochs=25, lr=1e-3, refit=False)
    answers = [prediction.choices[0] for prediction in predictor.predict_features(torch.eye(14))]
    assert [(answer.state, answer.object) for answer in answers] == seen


def test_fit_reads_columns_by_position_and_missing_groups_as_none():
    pandas = pytest.importorskip("pandas")
    pairs = [(s, o) for s in "abc" for o in "xyz"]
    splits = pandas.Series(["val"] + ["train"] * 8, index=range(8, -1, -1))
    space = fit(torch.randn(9, 4), pairs, splits=splits, groups=[None] * 9, epochs=1, refit=False).space
    assert space.decode(space.seen_ids) == pairs[1:]


@pytest.mark.parametrize("change", ["name", "image"])
def test_resuming_refuses_changed_data_and_keeps_the_record_of_the_split(change, labels, own_run, tmp_path):
    data, run = shutil.copytree(labels.parent, tmp_path / "data"), RunFolder(shutil.copytree(own_run, tmp_path / "run"))
    first, second = run.data().test.images[:2]
    if change == "image":
        shutil.copy(data / second, data / first)
    else:
        (data / first).rename(data / f"{first}.png")
        (data / "labels.csv").write_text(labels.read_text().replace(first, f"{first}.png"))
    with pytest.raises(CocgeError, match="have changed since"):
        train(data, run.path, resume=True)
    assert run.split.read_bytes() == RunFolder(own_run).split.read_bytes()


@pytest.mark.parametrize("name", ["split.json", "log.csv", "refit"])
def test_a_users_own_file_is_not_overwritten(name, labels, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(CocgeError, match="files that a run would replace"):
        train(labels, tmp_path, quick_config(columns="file,colour,shape"))


@pytest.mark.parametrize(
    ("query", "reading"),
    [
        ("A box", ("A", "box")),
        ("a- box", ("A-", "box")),
        ("orange,", ("orange", None)),
        (" , Orange", (None, "orange")),
        ("orange orange", ("orange", "orange")),
        ("orange", None),
    ],
)
def test_a_query_takes_its_most_literal_reading(query, reading):
    space = CompositionSpace.from_pairs([("A", "box"), ("A-", "box"), ("orange", "orange")])
    if reading is None:
        with pytest.raises(CocgeError, match="',orange' or 'orange,'"):
            parse_query(query, space, ("grade", "item"))
    else:
        assert parse_query(query, space, ("grade", "item")) == reading
