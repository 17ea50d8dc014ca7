"""Three or more factors, gaps and several true names, from tensors."""

import math
from itertools import product
from pathlib import Path

import pandas
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from cocge_pyg import (
    Checkpoint,
    CocgeError,
    CompositionMetric,
    CompositionSpace,
    Config,
    Predictor,
    evaluate_model,
    fit,
    import_plugin,
)
from cocge_pyg.core.label_sets import encode_sets
from cocge_pyg.inference.static_answers import answers_of
from cocge_pyg.models import create_model, list_models
from tests.helpers import FEATURES


def exported_answers(checkpoint, topk, features):
    """The ids, probabilities and seen flags, with no name known."""
    return answers_of(checkpoint, topk).best(features, [torch.zeros(1, size) for size in checkpoint.space.shape])[:3]


def untrained(shape, seen_share=0.4, **settings):
    names = [[f"{letter}{n}" for n in range(size)] for letter, size in zip("abcde", shape, strict=False)]
    seen = (torch.rand(math.prod(shape)) < seen_share).nonzero()[:, 0]
    space = CompositionSpace(*names[:2], seen, further=names[2:])
    config = Config.create(model="cocge-prior", whiten=0, width=4, **settings)
    checkpoint = Checkpoint.untrained(config, space, torch.randn(space.num_primitives, 3), FEATURES, None)
    checkpoint.model.eval().observe(None, seen.repeat_interleave(torch.randint(1, 9, seen.shape)))
    return checkpoint


def task(shape, copies=6):
    """Every combination, with features that tell its names."""
    indices = torch.tensor(list(product(*map(range, shape)))).repeat(copies, 1)
    features = torch.cat([F.one_hot(column) for column in indices.T], dim=1) + 0.1 * torch.randn(
        len(indices), sum(shape)
    )
    return features, [
        tuple(f"{letter}{n}" for letter, n in zip("abcde", row, strict=False)) for row in indices.tolist()
    ]


@pytest.mark.parametrize("shape", [(3, 4), (3, 2, 4), (2, 3, 2, 2)])
def test_the_loss_is_the_log_of_a_sum_over_the_labels_cells(shape):
    model = untrained(shape).model.double()
    space, features = model.space, torch.randn(4, FEATURES).double()
    first = [[names[0]] for names in space.names]
    rows = [first, [[], *first[1:]], [[*space.states[1:]], *first[1:-1], []], [*first[:-1], [*space.names[-1][:2]]]]
    everything = space.decode(range(space.grid_size))
    cells = [
        [all(not names or name in names for name, names in zip(c, row, strict=True)) for c in everything]
        for row in rows
    ]
    chances = model(features).softmax(dim=1)
    fast, plain = (
        model.loss(features, encode_sets(space, rows)),
        -(chances * torch.tensor(cells)).sum(dim=1).log().mean(),
    )
    assert_close(fast, plain)
    assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in (fast, plain)))
    labels = space.seen_ids[:1].expand(4)
    assert_close(model.loss(features, labels), F.cross_entropy(model(features), labels))


@given(
    st.lists(st.integers(2, 4), min_size=3, max_size=4),
    st.sampled_from([0, 0.4, 0.9, 1]),
    st.sampled_from([-3.0, 0.0, 2.0]),
    st.integers(0, 99),
)
def test_answers_marginals_figures_and_the_export_equal_an_enumeration(shape, seen_share, bias, seed):
    torch.manual_seed(seed)
    checkpoint, features = untrained(shape, seen_share), 3 * torch.randn(6, FEATURES)
    checkpoint.bias, checkpoint.calibration_temperature = bias, 0.7
    predictor, space, model = Predictor(checkpoint, device="cpu"), checkpoint.space, checkpoint.model
    scores = model(features).detach()
    chances = ((scores.double() + bias * ~space.seen_mask) / 0.7).softmax(dim=1)
    conditional = F.normalize(chances * (space.factorize(space.pair_ids)[2] == 1), p=1)
    for known, expected in (None, chances), ({"factor 3": "c1"}, conditional):
        for answer, row in zip(predictor.predict_features(features, topk=4, known=known), expected, strict=True):
            ids, found = space.encode(c.names for c in answer.choices), [c.probability for c in answer.choices]
            assert found == pytest.approx(row.topk(4).values.tolist(), abs=1e-5)
            assert found == pytest.approx(row[ids].tolist(), abs=1e-5)
            assert [choice.seen for choice in answer.choices] == space.seen_mask[ids].tolist()
            for side, names in enumerate(answer.by_factor):
                sums = dict(
                    zip(space.names[side], row.view(shape).movedim(side, 0).flatten(1).sum(1).tolist(), strict=True)
                )
                assert {n.name: n.probability for n in names} == pytest.approx(
                    {n: p for n, p in sums.items() if p}, abs=1e-5
                )
    ids, found, seen = exported_answers(checkpoint, 4, features)
    assert_close(found, chances.topk(4).values.float(), atol=1e-5, rtol=0)
    assert_close((found, seen), (chances.gather(1, ids).float(), space.seen_mask[ids]), atol=1e-5, rtol=0)
    labels, metric = scores.topk(3).indices[torch.arange(6), torch.arange(6) % 3], CompositionMetric(space, topk=2)
    metric.update(scores, labels)
    pruned, scanned = evaluate_model(model, features, labels, topk=2), metric.compute()
    assert (pruned.exact_auc, pruned.seen_only) == pytest.approx((scanned.exact_auc, scanned.seen_only))


def test_fit_takes_longer_tuples_and_recognises_an_unseen_combination(tmp_path):
    features, labels = task((3, 4, 2))
    rows = [row for row, label in enumerate(labels) if label != labels[0]]
    fit(features[rows], [labels[row] for row in rows], factors=["size", "kind", "side"], epochs=40, whiten=0).save(
        tmp_path / "model.safetensors"
    )
    predictor = Predictor.load(tmp_path / "model.safetensors", unseen_share=0.05)
    answers = [answer.choices[0] for answer in predictor.predict_features(features)]
    assert [answer.names for answer in answers] == labels
    assert not answers[0].seen
    assert predictor.feasibility_between("side", "size").shape == (2, 3)
    with pytest.raises(CocgeError, match="Unknown factor 'sidee'. Did you mean 'side'"):
        predictor.predict_features(features, known={"sidee": "c0"})


def test_ten_billion_combinations_are_never_formed():
    names = torch.cat([torch.arange(100)[:, None].expand(-1, 5), torch.randint(100, (60, 5))])
    predictor = fit(torch.randn(160, 8), names, splits=["train"] * 140 + ["val"] * 20, epochs=1, refit=False)
    assert predictor.space.grid_size == 10**10
    (answer,) = predictor.predict_features(torch.randn(1, 8), topk=5)
    assert len({choice.names for choice in answer.choices}) == 5


@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 2)])
def test_it_learns_where_no_training_row_has_all_labels(shape):
    features, labels = task(shape, copies=13)
    whole = math.prod(shape)
    gapped = [
        [None if side == row // whole % len(shape) else name for side, name in enumerate(label)]
        for row, label in enumerate(labels)
    ]
    frame, splits = pandas.DataFrame(labels[:whole] + gapped[whole:]), ["val"] * whole + ["train"] * 12 * whole
    with pytest.raises(CocgeError, match="lacks a name.*partial=True"):
        fit(features, frame, splits=splits)
    predictor = fit(features, frame, splits=splits, partial=True, epochs=60, whiten=0, refit=False)
    assert len(predictor.space.seen_ids) == 0
    assert [answer.choices[0].names for answer in predictor.predict_features(features[:whole])] == labels[:whole]


def test_every_true_state_is_above_the_threshold():
    features, labels = task((4, 3), copies=8)
    both = [row for row, label in enumerate(labels) if label[0] == "a0"]
    mixed = features[both] + F.one_hot(torch.tensor(1), 7)
    labels += [("a1 | a0", labels[row][1]) for row in both]
    predictor = fit(torch.cat([features, mixed]), labels, separator="|", epochs=40, whiten=0)
    assert predictor.space.states == ("a0", "a1", "a2", "a3")
    assert {name.name for name in predictor.predict_features(mixed[:1], above=0.1)[0].states} == {"a0", "a1"}
    assert [name.name for name in predictor.predict_features(features[6:7], above=0.1)[0].states] == ["a2"]


@pytest.mark.parametrize("name", sorted(set(list_models()) - {"cocge-prior"}))
def test_the_other_models_refuse_by_name(name):
    features, labels = task((3, 4, 2))
    with pytest.raises(CocgeError, match=f"The model {name} takes exactly one .* 3 factors"):
        fit(features, labels, model=name)
    with pytest.raises(CocgeError, match=f"The model {name} .* have gaps"):
        fit(features, [("a0", None)] + [label[:2] for label in labels[1:]], model=name, partial=True)
    with pytest.raises(CocgeError, match="takes two factors"):
        create_model(name, CompositionSpace.from_pairs(labels), torch.randn(3, 4), torch.randn(6, 4), FEATURES)


def without(*rule):
    features, labels = task((3, 4, 2))
    rows = [row for row, label in enumerate(labels) if label[: len(rule)] != rule]
    return features, features[rows], [labels[row] for row in rows]


QUICK = {"epochs": 15, "lr": 2e-2, "whiten": 0, "width": 32, "input_dropout": 0, "refit": False, "unseen_share": 0.5}


def test_impossible_combinations_are_never_answered_nor_exported():
    everything, features, labels = without("a0", "b0")
    free, ruled = (fit(features, labels, **QUICK, impossible=rules) for rules in ([], [["a0", "b0", "*"]]))
    answers = [predictor.predict_features(everything[:1], topk=24)[0].choices for predictor in (free, ruled)]
    assert [sum(c.names[:2] == ("a0", "b0") for c in choices) for choices in answers] == [2, 0]
    assert (len(answers[1]), sum(c.probability for c in answers[1])) == (22, pytest.approx(1))
    assert ruled.feasibility_between("state", "object")[0, 0] == -1
    ids, chances, _ = exported_answers(ruled.checkpoint, 3, everything[:1])
    assert ruled.space.decode(ids[0]) == [c.names for c in answers[1][:3]]
    assert chances[0].tolist() == pytest.approx([c.probability for c in answers[1][:3]], abs=1e-5)
    with pytest.raises(CocgeError, match="include a1 b0 c0, .* listed as impossible"):
        fit(features, labels, **QUICK, impossible=[["a1", "b0", "*"]])


def test_the_closed_world_and_new_names_take_three_factors():
    everything, features, labels = without("a0", "b0")
    predictor = fit(features, labels, **QUICK, world="closed")
    choices = predictor.predict_features(everything[:1], topk=99)[0].choices
    assert {choice.names for choice in choices} == set(labels)
    ids = exported_answers(predictor.checkpoint, 3, everything[:1])[0]
    assert predictor.space.decode(ids[0]) == [choice.names for choice in choices[:3]]
    wider = predictor.extended(names={"factor 3": ["c2"]}, vectors={"c2": predictor.checkpoint.words[-1]})
    assert (wider.space.shape, wider.space.num_pairs) == ((3, 4, 3), 22 + 12)
    answers = wider.predict_features(features, known={"factor 3": "c2"})
    assert sum(a.choices[0].names[:2] == label[:2] for a, label in zip(answers, labels, strict=True)) > 0.6 * len(
        labels
    )


def test_the_example_of_a_method_from_outside_takes_three_factors_and_gaps(own_registry):
    import_plugin(Path(__file__).parents[2] / "examples" / "own_method.py")
    everything, features, labels = without("a0", "b0", "c0")
    labels[0] = (*labels[0][:2], None)
    predictor = fit(features, labels, model="prototypes", partial=True, epochs=15, lr=2e-2, refit=False)
    assert predictor.evaluation.metrics.best_unseen > 90
    assert Predictor(predictor.checkpoint, unseen_share=0.3).predict_features(everything[:1])[0].choices[0].names == (
        "a0",
        "b0",
        "c0",
    )


@pytest.mark.parametrize("setting", [{"hard_mask": True}, {"graph_weight": 1}, {"prior": {"a0": {"b0": 0.5}}}])
def test_a_setting_for_two_factors_is_refused(setting):
    with pytest.raises(CocgeError, match="two factors|3 factors"):
        fit(*task((3, 4, 2)), **setting)
