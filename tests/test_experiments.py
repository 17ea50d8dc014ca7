"""Every script runs with --quick on the drawn data."""

import csv
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch

from cocge_pyg import Checkpoint, evaluate
from cocge_pyg.datasets import FeatureDataset, load_splits
from cocge_pyg.store.folder import RunFolder
from tests.encoders.test_transformers import saved

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[1] / "experiments"
ROWS = {"table2": 12, "table3": 7, "table4": 12, "table5": 17, "table6": 18, "figure2": 6}


def measured(runs, figure, **options):
    """What ``evaluate`` says of each run in a folder, as a table would print it."""
    found = (evaluate(path.parent, **options) for path in runs.glob("*/run.json"))
    return {f"{each.deployed.pair.percent if figure == 'predict' else each.metrics.auc:.2f}" for each in found} - {
        "0.00"
    }


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture
def script(runs, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)

    def run(name, *flags):
        monkeypatch.setattr(
            sys, "argv", [name, "--quick", "--runs", str(runs), "--out", str(tmp_path), *map(str, flags)]
        )
        runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
        assert (tmp_path / f"{name}.md").read_text().count("\n|") > 2
        return list(csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines()))

    return run


@pytest.mark.parametrize("name", ROWS)
def test_a_table_has_our_figure_and_the_papers_in_every_row(name, script):
    rows = script(name, "--datasets", "demo")
    assert len(rows) == ROWS[name]
    assert all(float(row["auc_paper"]) > 0 for row in rows)
    assert len({row["auc"] for row in rows}) > 1


@pytest.mark.parametrize(("name", "world"), [("table2", "closed"), ("table4", "open")])
def test_a_tables_figures_are_those_of_its_runs(name, world, script, tmp_path):
    rows = script(name, "--datasets", "demo", "--runs", tmp_path / "runs", "--methods", "CompCos", "Co-CGE_ff")
    assert {row["auc"] for row in rows} - {"", "0.00"} == measured(tmp_path / "runs", "auc", world=world) != set()


@pytest.mark.parametrize(("name", "figure", "count"), [("table7", "best_hm", 16), ("table9", "retrieval_hm", 35)])
def test_tables_across_data_sets(name, figure, count, script):
    rows = script(name, "--datasets", "demo", "demo-2")
    assert len([float(row[figure]) for row in rows]) == count


@pytest.mark.parametrize(("name", "column"), [("table8", "most_feasible"), ("figure3", "Co-CGE"), ("figure4", "query")])
def test_qualitative_results(name, column, script):
    assert all(row[column] for row in script(name, "--datasets", "demo"))


def test_tables_share_finished_runs(script, runs):
    script("table4", "--datasets", "demo", "--methods", "Co-CGE_ff")
    before = {path: path.stat().st_mtime_ns for path in runs.rglob("*")}
    assert [
        row["method"] for row in script("table2", "--datasets", "demo", "--methods", "Co-CGE_ff") if row["auc"]
    ] == ["Co-CGE_ff"]
    assert {path: path.stat().st_mtime_ns for path in runs.rglob("*")} == before


def test_an_outside_method_is_a_row_and_is_trained_again_when_its_code_changes(script, runs, tmp_path, own_registry):
    mine = Path(shutil.copy(FOLDER.parent / "examples" / "own_method.py", tmp_path / "mine.py"))
    (tmp_path / "my_helper.py").write_text("SCALE = 1\n")
    mine.write_text(mine.read_text() + "\n\ndef unused():\n    import my_helper\n")

    def folders_after(*flags):
        own_registry()
        rows = script("table4", "--datasets", "demo", "--import", mine, "--add", "translation", "--methods", *flags)
        assert [row["method"] for row in rows if row["auc"]] == ["translation"]
        return len(list(runs.glob("demo-translation-*")))

    assert folders_after() == 1
    mine.write_text(mine.read_text().replace("A pair is its", "Each pair is its") + "# A comment.\n")
    assert folders_after() == 1
    mine.write_text(mine.read_text().replace("0.1 *", "0.2 *"))
    assert folders_after() == 2
    (tmp_path / "my_helper.py").write_text("SCALE = 2\n")
    assert folders_after("--any-code") == 2
    assert folders_after() == 3


def test_a_missing_data_set_is_named_and_left_empty(script, tmp_path, caplog):
    rows = script("table2", "--data", tmp_path, "--datasets", "cgqa")
    assert {row["auc"] for row in rows} == {""}
    assert rows[0]["auc_paper"] == "0.7"
    assert f"in {tmp_path / 'cgqa'}. Naeem et al. offer it" in caplog.text


def test_retrieval_counts_pairs_whose_first_image_is_theirs(finished, shapes, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    import galleries

    monkeypatch.setattr(galleries, "_IMAGES_AT_ONCE", 7)
    gallery = galleries.Gallery(finished.folder, load_splits(shapes), ["val", "test"])
    checkpoint, labels = gallery.predictor.checkpoint, gallery.labels
    model = checkpoint.model
    scores = model(gallery.features)
    hits = (labels[scores.argmax(dim=0)] == torch.arange(42)).double()
    figures = gallery.retrieval()
    assert figures["retrieval_seen"] == pytest.approx(100 * hits[model.seen_mask].mean())
    assert figures["retrieval_unseen"] == pytest.approx(100 * hits[~model.seen_mask].mean())
    assert torch.equal(gallery.predictions(), (scores + checkpoint.bias * ~model.seen_mask).argmax(dim=1))
    alone = galleries.Gallery(finished.folder, load_splits(shapes), ["test"])
    assert alone.recognition() == evaluate(finished.folder).metrics.to_dict()


def test_table_2_chooses_a_baselines_epoch_in_the_closed_world_unless_its_row_says_otherwise(script, tmp_path):
    def worlds_and_changes(folder, *flags):
        rows = script("table2", "--datasets", "demo", "--runs", folder, "--methods", "LE+", *flags)
        return [RunFolder(run).config().world for run in folder.glob("*-le-plus-*")], rows[1]["changes"]

    assert worlds_and_changes(tmp_path / "own") == (["closed"], "")
    assert worlds_and_changes(tmp_path / "shared", "--set=world=open") == (["open"], "world=open")


def test_the_aucs_noted_for_a_kept_epoch_are_those_of_evaluate(script, tmp_path):
    flags = ["--datasets", "demo", "--runs", tmp_path / "runs", "--set=epochs=4", "--set=lr=1e-3"]
    rows = script("kept_epochs", *flags)
    from kept_epochs import read_aucs

    runs = [path.parent for path in (tmp_path / "runs").glob("*/run.json")]
    assert len(runs) == 4
    for run in runs:
        noted = read_aucs(run)[Checkpoint.load(run).epoch - 1]
        assert len(noted) == (3 if "-closed-" in run.name else 5)
        for split, world in (name.split("_") for name in noted.keys() - {"epoch"}):
            assert noted[f"{split}_{world}"] == pytest.approx(evaluate(run, split=split, world=world).metrics.auc)
    table = {row["method"]: row["auc"] for row in script("table2", *flags, "--frozen", "--methods", "CGE_ff")}
    assert [row["auc"] for row in rows if (row["method"], row["variant"]) == ("CGE_ff", "closed")] == [table["CGE_ff"]]
    assert len(list((tmp_path / "runs").glob("*/run.json"))) == 4
    (runs[0] / "aucs.jsonl").unlink()
    with pytest.raises(SystemExit, match="was trained by another script"):
        script("kept_epochs", *flags)


def test_each_rule_chooses_its_epoch(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    from kept_epochs import by_rule

    epochs = [{"val_open": 0, "test_open": number} for number in range(60)]
    for number, auc in (2, 1), (22, 2), (43, 3):
        epochs[number]["val_open"] = auc
    assert by_rule(epochs, "open") == {"own_world": 43, "patience_20": 22, "best_on_test": 59}


@pytest.fixture
def on_labels(data, tmp_path):
    rows = [f"images/{p.parent.name}/{p.name},{p.parent.name.replace('_', ',')}" for p in data.glob("images/*/*")]
    (data / "table.csv").write_text("\n".join(["image,state,object", *sorted(rows)]))
    flags = ["--labels", data / "table.csv", "--runs", tmp_path / "runs", "--quick", "--frozen"]
    return flags + [f"--set={s}" for s in ("backbone=small-cnn", "pooled_layers=", "image_size=32", "words=words")]


def test_each_row_of_the_sampled_loss_trains_with_the_loss_that_it_names(on_labels, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", ["sampled_loss", *map(str, on_labels), "--set=max_minutes=9"])
    runpy.run_path(str(FOLDER / "sampled_loss.py"), run_name="__main__")
    configs = [RunFolder(run).config() for run in (tmp_path / "runs").glob("*-cocge-*")]
    assert {config.options["negatives"]: config.max_minutes for config in configs} == {0: None, 256: 9, 4096: 9}


def test_a_table_of_labels_gets_a_search_of_rates_and_paired_intervals(data, on_labels, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)

    def run(name, written, *flags):
        monkeypatch.setattr(sys, "argv", [name, "--out", str(tmp_path), *map(str, flags)])
        runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
        return list(csv.DictReader((tmp_path / f"{written}.csv").read_text().splitlines()))

    flags = [*on_labels, "--keep-others", "--even-inputs", "--rates", 1e-2, 1e-9, "--resamples", 20, "--methods"]
    run("table4", f"table4_{data.name}", *flags, "CompCos", "Default")
    table = {row["method"]: row for row in run("table4", f"table4_{data.name}", *flags, "Co-CGE_ff") if row["auc"]}
    assert list(table) == ["CompCos", "Co-CGE_ff", "Default"]
    assert "auc_paper" not in table["Default"]
    for name, model in ("Default", "cocge-prior"), ("Co-CGE_ff", "cocge"), ("CompCos", "compcos"):
        trials = [RunFolder(run) for run in (tmp_path / "runs").glob(f"*-{model}-open-*")]
        aucs = {trial.config().lr: max(row["auc"] for row in trial.read_log()) for trial in trials}
        assert (len(aucs), aucs[float(table[name]["lr"])]) == (2, max(aucs.values()))
    assert [row["auc"] for row in run("conclusions", "conclusions")] == [
        f"{table[better]['auc']} against {table[worse]['auc']}"
        for better, worse in (("Co-CGE_ff", "CompCos"), ("Default", "Co-CGE_ff"))
    ]


def test_a_variant_takes_its_methods_rate_and_keeps_its_own_setting(script, tmp_path):
    flags = ["--runs", tmp_path / "runs", "--set=warmup=3", "--rates", 1e-2, 1e-9]
    rows = [row for row in script("table5", "--datasets", "demo", "--methods", "CompCos", *flags) if row["auc"]]
    assert len({row["lr"] for row in rows}) == 1
    assert [row["variant"] for row in rows if row["changes"] != "warmup=3"] == ["margin=constant"]
    configs = [RunFolder(run).config() for run in (tmp_path / "runs").glob("*-compcos-*")]
    assert sorted(config.options["warmup"] for config in configs) == [0] + [3] * 7


def test_a_setting_for_one_method_leaves_the_model_that_masks_it_alone(script, tmp_path):
    flags = ["--datasets", "demo", "--runs", tmp_path / "runs", "--set=batch_size=32"]
    script("table6", *flags, "--methods", "LE+", "CompCos", "Co-CGE", "--set-for", "LE+", "batch_size=16")
    configs = [RunFolder(run).config() for run in (tmp_path / "runs").glob("*-seed0-*")]
    assert {config.model: config.batch_size for config in configs} == {"le-plus": 16, "compcos": 32, "cocge": 32}
    with pytest.raises(SystemExit, match="names no method: 'LE'"):
        script("table6", *flags, "--set-for", "LE", "batch_size=16")
    with pytest.raises(SystemExit, match="--set-for TMN batch_size has no value"):
        script("table6", *flags, "--set-for", "TMN", "batch_size")


def test_evened_features_follow_the_training_split_alone(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    import given_inputs

    monkeypatch.setattr(given_inputs, "_DIRECTIONS", 3)
    train = torch.randn(200, 6) @ torch.randn(6, 6) + 5
    evened, same, _ = given_inputs.evened([train, train[:4], 100 * torch.randn(50, 6)])
    torch.testing.assert_close(same, evened[:4])
    roots = torch.linalg.eigvalsh(train.T.corrcoef())[-3:].sqrt()
    torch.testing.assert_close(evened.T.cov(), (roots / roots.mean()).diag(), atol=0.01, rtol=0)


def test_forms_of_dropout_are_compared_on_the_seeds_that_both_have(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    from frozen_cocge import compared

    runs = [
        {"world": "open", "dropout": form, "seed": str(seed), "val": str(auc), "test": str(auc), "val_last_half": ""}
        for form, aucs in {"nodes": [10, 20, 30], "primitives": [11, 22, 33, 94]}.items()
        for seed, auc in enumerate(aucs)
    ]
    row = compared(runs, "open", "primitives")
    assert (row["val"], row["val_gain"], row["val_last_half_gain"]) == ("40.00", "+2.00 (-0.48 to +4.48)", "")


def test_the_dropout_study_adds_seeds_to_those_of_the_same_recipe(data, tmp_path, monkeypatch):
    shutil.copy(data / "words.txt", data / "word2vec.txt")
    flags = ["--data", data, "--runs", tmp_path / "runs", "--out", tmp_path, "--backbone", "small-cnn"]
    flags += ["--worlds", "open", "--forms", "nodes"]
    monkeypatch.syspath_prepend(FOLDER)
    for epochs, seed, count in (1, 0, "1"), (1, 1, "2"), (2, 2, "1"):
        monkeypatch.setattr(sys, "argv", ["dropout", *map(str, [*flags, "--epochs", epochs, "--seeds", seed])])
        runpy.run_path(str(FOLDER / "frozen_cocge.py"), run_name="__main__")
        assert [row["seeds"] for row in csv.DictReader((tmp_path / "dropout.csv").read_text().splitlines())] == [count]


def test_every_conclusion_names_rows_that_its_table_has(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    from conclusions import CLAIMS, Draws, in_the_paper, judged
    from rows import OUR_ROWS

    for _, table, *labels in CLAIMS:
        rows = runpy.run_path(str(FOLDER / f"{table.replace('4', '2')}.py"))["ROWS"] + OUR_ROWS
        assert set(labels) <= {row.label for row in rows}
    assert in_the_paper("table4", "Co-CGE_ff", "CompCos") == "0.37 against 0.39 on cgqa"
    noise = torch.linspace(-1, 1, 100)
    verdicts = [judged(Draws(gain, gain + 2 * noise), Draws(0, noise))["holds"] for gain in (1, 0.5, -1)]
    assert verdicts == ["yes", "inside the noise", "no, the reverse"]


def test_the_ablation_has_every_row(data, tmp_path, monkeypatch):
    shutil.copy(data / "words.txt", data / "word2vec.txt")
    saved("Siglip", tmp_path / "siglip")
    settings = [f"backbone={tmp_path / 'siglip'}", "pooled_layers=1", "image_size=32", "epochs=3"]
    flags = ["--data", data, "--runs", tmp_path, "--out", tmp_path, "--seeds", 0, *(f"--set={s}" for s in settings)]
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", ["best", *map(str, flags)])
    runpy.run_path(str(FOLDER / "best.py"), run_name="__main__")
    rows = {row["method"]: row for row in csv.DictReader((tmp_path / "best.csv").read_text().splitlines())}
    assert len(rows) == 7
    assert {row["test_open"] for row in rows.values()} >= measured(tmp_path, "auc", world="open") != set()
    assert float(rows["two linear classifiers"]["val_closed"]) > 0


def test_the_bootstrap_keeps_the_protocols_auc_and_draws_whole_photos(own_run, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    from bootstrap import Outcomes, resamples

    data, expected = FeatureDataset.of_run(own_run), evaluate(own_run).metrics.auc
    assert expected > 0
    checkpoint = Checkpoint.load(own_run)
    outcomes = Outcomes(checkpoint.model, data)
    assert outcomes.auc(torch.arange(len(data))) == pytest.approx(expected)
    assert outcomes.accuracy(checkpoint.bias) == pytest.approx(evaluate(own_run).deployed.pair.percent)
    counts = torch.stack([rows.bincount(minlength=4) for rows in resamples("abac", 20)])
    assert torch.equal(counts[:, 0], counts[:, 2])
    assert (counts[:, 1:].sum(dim=1) == 3).all()
    assert counts.max() > 1


def test_tuning_is_compared_with_its_own_frozen_start(shapes, tmp_path, monkeypatch):
    saved("Dinov2", tmp_path / "vit")
    settings = [f"backbone={tmp_path / 'vit'}", "tune_blocks=1", "tune_epochs=1", "epochs=2"]
    flags = ["--data", shapes, "--runs", tmp_path / "runs", "--out", tmp_path, "--seeds", 0, "--resamples", 3]
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", ["tuning", *map(str, flags), *(f"--set={s}" for s in settings)])
    runpy.run_path(str(FOLDER / "tuning.py"), run_name="__main__")
    runs = sorted((tmp_path / "runs").iterdir(), key=lambda run: len(RunFolder(run).read_log()))
    for run, row in zip(runs, csv.DictReader((tmp_path / "tuning.csv").read_text().splitlines()), strict=True):
        assert float(row["test_closed"]) == pytest.approx(evaluate(run, world="closed").metrics.auc, abs=0.01)
    assert [row["tuned"] for row in RunFolder(runs[1]).read_log()] == [0, 0, 1]


def test_the_scripts_for_more_factors_gaps_and_sets(data, tmp_path, monkeypatch):
    rows = []
    for number, path in enumerate(sorted(data.glob("images/*/*"))):
        state, object_ = path.parent.name.split("_")
        split, third = path.stem.partition("-")[0], ("red", "blue")[len(state) % 2]
        rows.append(f"{path.relative_to(data)},{state},{object_},{third},{state}{'|red' * (number % 3 == 0)},{split}")
    (data / "table.csv").write_text("\n".join(["image,state,object,third,all_states,split", *rows]))
    flags = ["--data", data / "table.csv", "--runs", tmp_path, "--out", tmp_path, "--seeds", 0]
    flags += ["--set=backbone=small-cnn", "--set=epochs=4"]
    monkeypatch.syspath_prepend(FOLDER)
    for name, count, more in [
        ("factors", 2, ["--factors", "state,object,third"]),
        ("gaps", 4, ["--factors", "state,object"]),
        ("several_states", 2, ["--resamples", 3]),
    ]:
        monkeypatch.setattr(sys, "argv", [name, *map(str, flags + more)])
        runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
        table = list(csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines()))
        assert [float(row["predict"]) > 0 for row in table] == [True] * count
        assert {row["predict"] for row in table} & measured(tmp_path, "predict")


@pytest.mark.parametrize(
    ("name", "figure", "count", "more"),
    [("own_data", "auc", 3, []), ("open_world", "open_auc", 7, ["--resamples", 3])],
)
def test_the_scripts_for_a_table_of_labels(name, figure, count, more, data, tmp_path, monkeypatch):
    rows = [f"images/{p.parent.name}/{p.name},{p.parent.name.replace('_', ',')}" for p in data.glob("images/*/*")]
    table = data / "table.csv"
    table.write_text("\n".join(["image,state,object", *rows]))
    flags = ["--data", table, "--runs", tmp_path, "--out", tmp_path, "--seeds", 0, *more]
    monkeypatch.syspath_prepend(FOLDER)
    flags += ["--set=backbone=small-cnn", "--set=epochs=4", "--set=tune_blocks=0"]
    monkeypatch.setattr(sys, "argv", [name, *map(str, flags)])
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
    values = [float(row[figure]) for row in csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines())]
    assert len(values) == count
    assert min(values[:3]) > 0  # The paper's methods may need more than four steps.
    assert {f"{value:.2f}" for value in values} >= measured(tmp_path, "auc")


def test_few_labels_are_set_beside_the_baseline_on_photos_that_neither_has_seen(data, tmp_path, monkeypatch):
    paths = sorted(data.glob("images/*/*"))
    rows = [f"{p},{p.parent.name.replace('_', ',')},{'train' if n % 4 else 'test'}" for n, p in enumerate(paths)]
    rows[1] = rows[1].replace(",train", ",val")
    (data / "table.csv").write_text("\n".join(["image,state,object,split", *rows]))
    flags = ["--data", data / "table.csv", "--runs", tmp_path, "--out", tmp_path, "--sizes", 120, "--draws", 1]
    flags += ["--set", "backbone=small-cnn", "--set", "epochs=10", "--set", f"words={data / 'words.txt'}"]
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", ["few_labels", *map(str, flags)])
    runpy.run_path(str(FOLDER / "few_labels.py"), run_name="__main__")
    (row,) = csv.DictReader((tmp_path / "few_labels.csv").read_text().splitlines())
    assert all(5 < float(row[figure]) < 90 for figure in ("predict", "printed", "logistic_regression"))


@pytest.fixture
def from_language(data, tmp_path, monkeypatch):
    saved("Siglip", tmp_path / "siglip")
    paths, parts = sorted(data.glob("images/*/*")), ["train", "train", "train", "val", "test"]
    rows = [f"{p},{p.parent.name.replace('_', ',')},{parts[n % 5]}" for n, p in enumerate(paths)]
    (data / "table.csv").write_text("\n".join(["image,state,object,split", *rows]))
    settings = [f"backbone={tmp_path / 'siglip'}", "pooled_layers=1", "whiten=16", "epochs=10", "lr=0.03"]
    flags = ["--data", data / "table.csv", "--runs", tmp_path, "--out", tmp_path, *(f"--set={s}" for s in settings)]
    monkeypatch.syspath_prepend(FOLDER)

    def run(name, *more):
        monkeypatch.setattr(sys, "argv", [name, *map(str, [*flags, *more])])
        runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
        return lambda table: list(csv.DictReader((tmp_path / f"{table}.csv").read_text().splitlines()))

    return run


def test_names_are_left_out_of_training_and_then_added(from_language, tmp_path):
    table = from_language("language", "--names", 1)
    assert [row["given"] for row in table("no_labels")] == ["the encoder alone", "the names", "the counts of the pairs"]
    left_out = {row["name"] for row in table("left_out_names")}
    spaces = [Checkpoint.load(run).space for run in tmp_path.glob("*-cocge-prior-*")]
    assert sorted(len(left_out - {*space.states, *space.objects}) for space in spaces) == [1, 1]


def test_suggested_labels_are_set_beside_as_many_random_ones(from_language, tmp_path):
    flags = ["--start", 50, "--count", 20, "--rounds", 1, "--draws", 1]
    (row,) = from_language("suggestions", *flags)("suggestions")
    assert float(row["gain"].lstrip("'")) == pytest.approx(float(row["suggested"]) - float(row["random"]), abs=0.02)
    assert len(Checkpoint.load(tmp_path / "suggestions").trained_on) == 70
