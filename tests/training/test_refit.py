"""The model that answers has learnt every label, and its accuracy is measured without them."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image

from cocge_pyg import CocgeError, Config, Predictor, evaluate, evaluate_labels, fit, train, write_report
from cocge_pyg.datasets import load_splits
from cocge_pyg.evaluation.cross_validation import CrossValidation, Fold
from cocge_pyg.store.folder import RunFolder
from tests.helpers import quick_config

CONFIG = Config.create("best", columns="file,colour,shape", backbone="small-cnn", epochs=4, width=32, device="cpu")


@pytest.fixture(scope="module")
def result(labels, tmp_path_factory):
    return train(labels, tmp_path_factory.mktemp("refitted"), CONFIG)


@pytest.fixture
def run(result, tmp_path):
    return shutil.copytree(result.folder, tmp_path / "run")


@pytest.fixture
def shop(labels, tmp_path):
    """A copy of the table, and its rows."""
    table = shutil.copytree(labels.parent, tmp_path / "shop") / labels.name
    return table, [line.split(",") for line in table.read_text().splitlines()[1:]]


def write(table, rows, *columns):
    table.write_text("\n".join(map(",".join, [["file", "colour", "shape", *columns], *rows])))
    return table


def learnt(run):
    return len(Predictor.load(run).checkpoint.trained_on)


def test_the_folder_and_its_model_file_are_one_model_of_all_labels(result, labels):
    photos = labels.with_name("photos")
    assert Predictor.load(result.folder).predict(photos) == Predictor.load(RunFolder(result.folder).model).predict(
        photos
    )
    assert (learnt(result.folder), len(Predictor.load(result.folder).space.seen_ids)) == (204, 42)


def test_training_evaluation_and_the_report_give_one_accuracy(result, run, labels, cocge):
    pair = result.accuracy.pair
    assert (result.accuracy, pair.samples) == (evaluate(run).deployed, 204)
    assert evaluate(run, split="val").metrics.auc == pytest.approx(result.best["auc"])
    assert f"<b>{pair.percent:.1f}%</b>both names right" in write_report(run).read_text(encoding="utf-8")
    before = RunFolder(run).model.stat().st_mtime_ns
    status, out, err = cocge("train", labels, "--out", run, "--resume")
    assert f"both names right for {pair.percent:.0f}% of images" in out
    assert (status, "warning" in err.lower(), RunFolder(run).model.stat().st_mtime_ns) == (0, False, before)


@pytest.mark.parametrize("share", [None, 0.9])
def test_the_kept_answers_are_those_of_predict(result, share):
    predictor = Predictor.load(result.folder)
    checkpoint, features = predictor.checkpoint, torch.rand(9, predictor.checkpoint.feature_dim)
    checkpoint.model = RunFolder(result.folder).load(RunFolder(result.folder).held_out).model
    fold = Fold(checkpoint, list("abcdefghi"), features, torch.arange(9))
    kept = CrossValidation.of([fold], ("train",), 0.2, checkpoint.calibration)
    checkpoint.calibration = kept.calibration
    expected = Predictor(checkpoint, unseen_share=share).predict_features(features, topk=25)
    for found, answer in zip(kept.predictions(checkpoint.for_share(share), 25), expected, strict=True):
        assert [(c.names, c.seen) for c in found.choices] == [(c.names, c.seen) for c in answer.choices]
        assert [c.probability for c in found.choices] == pytest.approx(
            [c.probability for c in answer.choices], abs=1e-5
        )


def test_a_group_cannot_vouch_for_itself():
    """Labels are random, so only a row's twins in training could make its answer right."""
    features, pairs = (
        torch.randn(60, 32).repeat(4, 1) + 0.01 * torch.randn(240, 32),
        torch.randint(2, (60, 2)).repeat(4, 1),
    )
    settings = {"epochs": 10, "width": 32, "input_dropout": 0, "lr": 3e-2}
    grouped, leaky = (fit(features, pairs, groups=groups, **settings) for groups in ([*range(60)] * 4, None))
    assert grouped.evaluation.deployed.pair.percent < 42 < 70 < leaky.evaluation.deployed.pair.percent
    assert fit(features[:60].repeat(4, 1), pairs, **settings).evaluation.deployed.pair.percent < 42


@pytest.mark.parametrize(
    ("given", "trained", "measured"), [(["train"] * 5 + ["test"], 170, "test"), (["train"] * 5 + ["val"], 170, "val")]
)
def test_a_split_that_the_user_gave_stays_out(given, trained, measured, shop, tmp_path):
    table, rows = shop
    write(table, [[*row, given[index % 6]] for index, row in enumerate(rows)], "split")
    found = train(table, tmp_path / "run", CONFIG.updated(epochs=1)).accuracy
    assert (learnt(tmp_path / "run"), found.measured_on, found.pair.samples) == (trained, measured, 34)
    assert evaluate_labels(tmp_path / "run", table).pair == found.pair


def test_rows_with_a_gap_are_learnt_wherever_their_group_went(shop, tmp_path):
    table, rows = shop
    rows = [[image, colour if n % 3 else "", shape, str(n // 3)] for n, (image, colour, shape) in enumerate(rows)]
    found = train(write(table, rows, "group"), tmp_path / "run", CONFIG.updated(epochs=1, partial=True)).accuracy
    assert RunFolder(tmp_path / "run").own_labels().gaps
    assert (learnt(tmp_path / "run"), found.pair.samples) == (204, 136)


@pytest.mark.parametrize("in_refit", [False, True])
def test_the_finished_model_answers_until_a_new_one_is_ready(in_refit, run, labels, tmp_path):
    def stop(report):
        if report.is_refit == in_refit == (report.figures["auc"] is None):
            raise KeyboardInterrupt

    before, longer = RunFolder(run).model.read_bytes(), CONFIG.updated(epochs=5)
    with pytest.raises(KeyboardInterrupt):
        train(labels, run, longer, resume=True, callbacks=[stop])
    assert RunFolder(run).model.read_bytes() == before
    train(labels, run, resume=True)
    with pytest.raises(KeyboardInterrupt):
        train(labels, tmp_path / "new", longer, callbacks=[stop])
    for use in Predictor.load, evaluate:
        with pytest.raises(CocgeError, match="has not finished training"):
            use(tmp_path / "new")
    train(labels, tmp_path / "new", resume=True)
    assert before != RunFolder(run).model.read_bytes() == RunFolder(tmp_path / "new").model.read_bytes()


def test_a_resumed_run_can_drop_its_refit_and_take_it_up_again(result, run, labels):
    found = train(labels, run, CONFIG.updated(refit=False), resume=True).accuracy
    assert (learnt(run), found.measured_on) == (len(RunFolder(run).own_labels().train), "test")
    assert train(labels, run, CONFIG, resume=True).accuracy == result.accuracy


def test_new_labels_leave_out_trained_photos_in_any_form(run, shop, tmp_path):
    table, rows = shop
    Image.open(table.parent / rows[0][0]).resize((256, 256)).save(table.parent / "large.png")
    Image.open(table.parent / rows[1][0]).rotate(90).save(table.parent / "new.png")
    write(table, [["large.png", *rows[0][1:]], ["new.png", *rows[1][1:]], rows[2]])
    assert evaluate_labels(run, table).pair.samples == 1
    assert evaluate_labels(shutil.copy(run / "model.safetensors", tmp_path), table).pair.samples == 2
    with pytest.raises(CocgeError, match="trained on all of these"):
        evaluate_labels(run, write(table, rows))


def test_a_run_finds_its_photos_under_other_names_or_refuses(shop, tmp_path, cocge):
    table, rows = shop
    run, paths = (
        train(table, tmp_path / "run", quick_config(columns=CONFIG.columns)).folder,
        [table.parent / row[0] for row in rows],
    )
    before, test = evaluate(run), RunFolder(run).own_labels().test
    expected = {(table.parent / image).read_bytes() for image in test.images}
    contents = [path.read_bytes() for path in paths]
    for path, content in zip(paths, contents[::-1], strict=True):
        path.write_bytes(content)
    write(table, [[row[0], *other[1:]] for row, other in zip(rows, rows[::-1], strict=True)])
    assert evaluate(run) == evaluate(run, data=table) == before
    again = train(table, tmp_path / "again", quick_config(columns=CONFIG.columns, split_from=run, epochs=1)).folder
    assert {(table.parent / image).read_bytes() for image in RunFolder(again).own_labels().test.images} == expected
    for path in paths:
        Image.open(path).rotate(90).save(path)
    for command in "evaluate", "report":
        assert "have been replaced by others" in cocge(command, run)[2]


def test_split_from_follows_a_group_column_that_came_later(run, shop, cocge):
    table, rows = shop
    write(table, [[*row, str(index // 2)] for index, row in enumerate(rows)], "group")
    splits = load_splits(table, CONFIG.updated(split_from=run)).rows()
    assert all(splits[one[0]][1] == splits[other[0]][1] for one, other in zip(rows[::2], rows[1::2], strict=True))
    assert "have changed since" in cocge("train", table, "--out", run, "--resume")[2]


def test_what_people_share_holds_no_absolute_path(shop, tmp_path, cocge):
    table, rows = shop
    write(table, [[str(table.parent / image), *names] for image, *names in rows])
    words = str(table.with_name("words.txt"))
    run = train(table, tmp_path / "run", CONFIG.updated(epochs=1, words=[words], images=table.parent)).folder
    assert cocge("audit", table, "--columns", "file,colour,shape", "--backbone", "small-cnn", "--out", run)[0] == 0
    for path in run / "model.safetensors", run / "held-out.safetensors", write_report(run), run / "audit.html":
        assert str(tmp_path).encode() not in path.read_bytes(), path
    assert "navy" in Predictor.load(run).extended(states=["navy"]).space.states


@pytest.mark.parametrize("name", ["audit.csv", "audit.html", "report.html"])
def test_a_file_of_the_users_is_not_overwritten(name, run, labels, tmp_path, cocge):
    audit = "audit", labels, "--columns", "file,colour,shape", "--backbone", "small-cnn"
    command = (*(audit if name.startswith("audit") else ("report", run)), "--out", tmp_path)
    assert cocge(*command)[0] == cocge(*command)[0] == 0
    mine = (tmp_path / name).read_bytes() + b"checked" if name.endswith("csv") else b"mine"
    (tmp_path / name).write_bytes(mine)
    status, _, err = cocge(*command)
    assert (status, "choose another --out" in err, (tmp_path / name).read_bytes()) == (1, True, mine)


def test_overwriting_a_series_of_seeds_leaves_none_of_the_old(shop, tmp_path, cocge):
    table, rows = shop
    command = "train", table, "--out", tmp_path / "runs", "--columns", "file,colour,shape", "--backbone", "small-cnn"
    command += "--epochs", 1, "--no-refit", "--seeds"
    assert cocge(*command, 0, 1)[0] == 0
    write(table, rows[1:])
    assert cocge(*command, 2)[0] == 0
    assert [row["runs"] for row in json.loads(cocge("compare", tmp_path / "runs", "--json")[1])] == [2, 1]
    assert cocge(*command, 0, "--overwrite", "--words", "gone.txt")[0] == 1
    assert len(list((tmp_path / "runs").iterdir())) == 3
    shutil.copytree(tmp_path / "runs/seed-1", tmp_path / "runs/seed-1-backup")
    assert cocge(*command, 0, "--overwrite")[0] == 0
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == ["seed-0", "seed-1-backup"]


def test_the_refitted_model_never_stands_in_for_the_held_out_one(run, labels, cocge):
    RunFolder(run).held_out.unlink()
    assert "held-out.safetensors, which had not, is missing" in cocge("train", labels, "--out", run, "--resume")[2]
    RunFolder(run).cross_validation.unlink()
    assert "held-out.safetensors, which had not, is missing" in cocge("evaluate", run)[2]
    assert not RunFolder(run).held_out.exists()


def test_a_test_that_is_given_later_or_by_a_program_stays_out(run, shop, tmp_path):
    (table, rows), quick = shop, CONFIG.updated(epochs=1)
    splits = load_splits(table, CONFIG)
    mine = replace(splits, test=splits.test.subset(range(10), None))
    assert evaluate(run, data=mine).deployed.pair.samples == 10
    assert train(mine, tmp_path / "mine", quick).accuracy.measured_on == "test"
    write(table, [[*row, "test" if row[0] in splits.test.images else "train"] for row in rows], "split")
    assert train(table, run, CONFIG, resume=True).accuracy.measured_on == "test"
    assert learnt(run) == len(rows) - len(splits.test)
    Image.open(table.parent / rows[0][0]).rotate(90).save(table.parent / "new.png")
    later = load_splits(write(table, [*rows, ["new.png", *splits.train.labels[0]]]), quick.updated(split_from=run))
    assert (later.test, later.dealt) == (splits.test, ("val",))
