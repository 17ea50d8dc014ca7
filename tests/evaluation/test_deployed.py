import pytest
from hypothesis import given
from hypothesis import strategies as st

from cocge_pyg import Choice, CompositionSpace, Prediction
from cocge_pyg.data.dataset import Split
from cocge_pyg.evaluation.deployed import Answers, accuracy, calibration_error, deployed_accuracy, shown_in_training

SPACE = CompositionSpace.from_pairs([("red", "hat"), ("blue", "bag")])


def answer(*pairs):
    return Prediction(tuple(Choice(*pair.split(), 0.5, True, 1.0) for pair in pairs))


def judged(predictions, labels, **options):
    split, seen = Split.of(dict(enumerate(labels))), shown_in_training(SPACE, labels, None)
    answers = Answers(split=split, predictions=predictions, seen=seen, units=[""] * len(labels))
    return deployed_accuracy(answers, SPACE, ("colour", "article"), **options)


def test_pairs_factors_and_unknown_names_are_counted():
    labels = [("red", "hat"), ("red", "hat"), ("red", "bag"), ("teal", "bag"), ("teal", "vest")]
    answers = [answer(pair) for pair in ("red hat", "blue hat", "red bag", "blue bag", "red hat")]
    found = judged(answers, labels)
    assert (found.pair.percent, found.state.percent, found.object.percent) == (40, 40, 80)
    assert (found.seen.percent, found.seen.samples, found.unseen.samples) == (50, 2, 3)
    assert (found.unknown_states, found.unknown_objects) == ({"teal": 2}, {"vest": 1})


def test_every_accuracy_is_top_k():
    found = judged([answer("blue hat", "red bag")], [("red", "hat")], topk=2)
    assert (found.pair.percent, found.state.percent, found.object.percent, found.unseen) == (0, 100, 100, None)


@given(st.integers(0, 50), st.integers(1, 50))
def test_the_intervals_ends_are_where_the_score_test_rejects(hits, misses):
    found, total = accuracy([True] * hits + [False] * misses), hits + misses
    assert 0 <= found.low <= found.percent < found.high < 100
    for share in found.low / 100, found.high / 100:
        assert (hits - total * share) ** 2 == pytest.approx(1.959964**2 * total * share * (1 - share), rel=1e-5)


def test_copies_of_an_answer_do_not_narrow_its_interval():
    right = [True] * 30 + [False] * 20
    alone, copied = accuracy(right), accuracy(right * 10, [str(row) for row in range(50)] * 10)
    assert (copied.low, copied.high) == pytest.approx((alone.low, alone.high), abs=0.2)
    assert accuracy(right * 10).low > alone.low + 5
    assert accuracy([True] * 40, ["a", "b"] * 20).low == accuracy([True] * 2).low


def test_too_sure_and_too_shy_answers_do_not_cancel():
    halves = [True, False] * 10
    assert calibration_error([0.5] * 20, halves) == 0
    assert calibration_error([0.9] * 10 + [0.1] * 10, halves) == pytest.approx(40)
