import json
import shutil

import pytest

from cocge_pyg import Predictor, evaluate, evaluate_labels
from cocge_pyg.store.folder import RunFolder


def table(path, rows):
    path.write_text("\n".join(["file,colour,shape", *(",".join(map(str, row)) for row in rows)]))
    return path


@pytest.fixture(scope="module")
def held_out(own_run):
    dataset = RunFolder(own_run).data()
    return [(path, *label) for path, label in zip(dataset.paths(dataset.test), dataset.test.labels, strict=True)]


def test_the_deployed_figures_are_those_of_predict_at_any_unseen_share(own_run, held_out, cocge):
    percents = set()
    for share in 1e-6, 1 - 1e-6:
        predictions = Predictor.load(own_run, unseen_share=share).predict([row[0] for row in held_out])
        right = [
            (p.choices[0].state, p.choices[0].object) == row[1:] for p, row in zip(predictions, held_out, strict=True)
        ]
        pair = json.loads(cocge("evaluate", own_run, "--json", "--unseen-share", share)[1])["deployed"]["pair"]
        assert (pair["percent"], pair["samples"]) == (pytest.approx(100 * sum(right) / len(right)), len(right))
        percents.add(pair["percent"])
    assert len(percents) == 2


def test_they_come_first_and_the_protocols_flags_leave_them_alone(own_run, cocge):
    deployed = evaluate(own_run).deployed
    first, second = cocge("evaluate", own_run, "--world", "closed", "--hard-mask")[1].splitlines()[:2]
    assert first.startswith("What predict answers on the test split")
    assert second.split()[:3] == ["both", "names", f"{deployed.pair.percent:.2f}"]


def test_new_labels_give_the_same_figures_in_any_letter_case(own_run, held_out, tmp_path, caplog):
    labels = table(tmp_path / "new.csv", [(path, state.upper(), object_) for path, state, object_ in held_out])
    found, expected = evaluate_labels(own_run, labels, topk=2), evaluate(own_run, topk=2).deployed
    assert (found.pair, found.state, found.object) == (expected.pair, expected.state, expected.object)
    assert "trained on" not in caplog.text


def test_names_that_the_run_lacks_count_as_wrong_and_training_photos_are_left_out(own_run, held_out, tmp_path, cocge):
    dataset = RunFolder(own_run).data()
    copy = shutil.copy(dataset.paths(dataset.train)[0], tmp_path / "copy.png")
    labels = table(
        tmp_path / "new.csv",
        [(copy, "teal", "vest"), (held_out[1][0], "teal", "vest"), (held_out[0][0], "teal", held_out[0][2])],
    )
    status, out, err = cocge("evaluate", own_run, "--labels", labels)
    assert status == 0
    assert "lacks the colour of 2 images, which count as wrong: 'teal' (2)" in out
    assert "Left out: 1 photos that the run was trained on" in err
    found = json.loads(cocge("evaluate", own_run, "--labels", labels, "--json")[1])["deployed"]
    assert (found["pair"]["percent"], found["unknown_objects"]) == (0, {"vest": 1})


def test_data_may_move_but_other_labels_are_not_passed_over(own_run, labels, tmp_path, cocge):
    moved = shutil.copytree(labels.parent, tmp_path / "moved") / labels.name
    assert cocge("evaluate", own_run, "--data", moved)[:2] == cocge("evaluate", own_run)[:2]
    moved.write_text(labels.read_text().replace(",green,", ",yellow,", 1))
    status, out, err = cocge("evaluate", own_run, "--data", moved)
    assert (status, out) == (1, "")
    assert "differ from the run's" in err
    assert "--labels" in err
    assert cocge("evaluate", own_run, "--data", moved.parent)[0] == 0


@pytest.mark.parametrize("flags", [["--labels", "new.csv", "--split", "val"], ["--columns", "a,b,c"]])
def test_a_flag_that_would_do_nothing_is_refused(own_run, cocge, flags):
    status, _, err = cocge("evaluate", own_run, *flags)
    assert status == 1
    assert flags[-2] in err


def test_a_test_with_another_mix_than_the_expected_one_says_so(own_run, cocge):
    deployed = json.loads(cocge("evaluate", own_run, "--json")[1])["deployed"]
    share = f"{deployed['unseen']['samples'] / deployed['pair']['samples']:.2f}"
    assert f"add --unseen-share {share}" in cocge("evaluate", own_run)[1]
    assert "--unseen-share" not in cocge("evaluate", own_run, "--unseen-share", share)[1]
