import numpy as np
import pandas as pd
import pytest
import torch

from cocge_pyg import CocgeError, fit

NUMBERS = np.array([(state, object_) for state in range(4) for object_ in range(4, 8)] * 6)
PAIRS = [(str(state), str(object_)) for state, object_ in NUMBERS]
FEATURES = np.eye(8)[NUMBERS].sum(axis=1) + 0.1 * np.random.default_rng(0).normal(size=(len(NUMBERS), 8))


def answers(features=FEATURES, pairs=PAIRS, **settings):
    predictor = fit(features, pairs, **{"epochs": 2, "refit": False, "device": "cpu"} | settings)
    return predictor.predict_features(features, topk=3)


@pytest.fixture(scope="module")
def expected():
    return answers(torch.tensor(FEATURES, dtype=torch.float32))


@pytest.mark.parametrize(
    ("features", "pairs"),
    [
        (pd.DataFrame(FEATURES, index=np.arange(len(PAIRS))[::-1]), pd.DataFrame(PAIRS, columns=["a", "b"])),
        (FEATURES[::-1].copy()[::-1], NUMBERS),
        (FEATURES.astype(">f8"), torch.tensor(NUMBERS)),
        (FEATURES.tolist(), zip(*torch.tensor(NUMBERS).T, strict=True)),
    ],
    ids=["frames", "reversed", "big-endian", "lists"],
)
def test_other_containers_and_integer_labels_give_the_same_model(features, pairs, expected):
    assert answers(features, pairs) == expected


def test_integer_labels_also_name_vectors_and_knowledge():
    kept = (NUMBERS != (0, 4)).any(axis=1)
    vectors = dict(enumerate(torch.eye(8)))
    predictor = fit(FEATURES[kept], NUMBERS[kept], vectors=vectors, impossible=[(0, 4)], epochs=1, refit=False)
    choices = predictor.predict_features(FEATURES[:1], topk=16)[0].choices
    assert {(choice.state, choice.object) for choice in choices} == set(PAIRS) - {("0", "4")}


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (FEATURES + 1e9, "Column 0 .* float32 cannot hold. Subtract each column's mean"),
        (np.where(np.arange(len(PAIRS))[:, None] == 5, np.nan, FEATURES), "Row 5 of the features has a NaN"),
        (FEATURES * 1e60, "too large for float32"),
        (pd.DataFrame(FEATURES).assign(name="text"), "not all numbers"),
        (FEATURES[1:], "there are 96 pairs"),
    ],
)
def test_features_that_cannot_be_learnt_name_the_cause(features, message):
    with pytest.raises(CocgeError, match=message):
        answers(features)


def test_a_nan_is_named_when_predicting_too():
    with pytest.raises(CocgeError, match="Row 0 of the features has a NaN"):
        fit(FEATURES, PAIRS, epochs=1, refit=False).predict_features(np.full((1, 8), np.nan))


@pytest.mark.parametrize("settings", [{"lr": 1e30}, {"lr": 1e20, "model": "cge", "hidden": 8}])
def test_a_fit_that_diverges_says_so(settings):
    with pytest.raises(CocgeError, match="diverged in epoch .* Lower lr") as caught:
        answers(**settings)
    assert "folder" not in str(caught.value)
