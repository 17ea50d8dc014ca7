import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cocge_pyg import CocgeError, CompositionMetric, CompositionSpace, hard_mask
from cocge_pyg.core.masking import best_threshold
from cocge_pyg.core.topk import RunningTopK
from tests.helpers import make_space, random_rho


def is_right(row, label, seen, columns, bias, k):
    ranked = sorted(columns, key=lambda c: (-(row[c] + (0 if seen[c] else bias)), not seen[c], c))
    return label in ranked[:k]


def accuracies(scores, target, seen, columns, bias, k):
    right = np.array([is_right(row, label, seen, columns, bias, k) for row, label in zip(scores, target, strict=True)])
    return 100 * right[seen[target]].mean(), 100 * right[~seen[target]].mean()


def area(points):
    seen, unseen = np.array(points).T
    return (np.diff(unseen) * (seen[1:] + seen[:-1]) / 2).sum() / 100


def slow_protocol(scores, target, seen, columns, k):
    gaps = sorted(
        sorted(row[c] for c in columns if seen[c])[-k] - row[label] - 1e-4
        for row, label in zip(scores, target, strict=True)
        if not seen[label] and is_right(row, label, seen, [c for c in columns if not seen[c]], 0, k)
    )
    points = [accuracies(scores, target, seen, columns, b, k) for b in [*gaps[:: max(len(gaps) // 20, 1)], 1000]]
    return {
        "auc": area(points),
        "best_hm": max(2 * s * u / (s + u) if s + u else 0 for s, u in points),
        "best_seen": max(s for s, _ in points),
        "best_unseen": max(u for _, u in points),
    }


def problem(seed, samples, *, ties):
    rng = np.random.default_rng(seed)
    seen, target = np.arange(12) % 2 == 0, np.concatenate([[0, 1], rng.integers(12, size=samples)])
    scores = rng.normal(size=(len(target), 12)) + 1.5 * np.eye(12)[target]
    return (np.round(2 * scores) / 2 if ties else scores), target, seen


def measure(scores, target, seen, candidates=None, k=1, batch=1000):
    metric = CompositionMetric(torch.tensor(seen), None if candidates is None else torch.tensor(candidates), topk=k)
    for part, labels in zip(torch.tensor(scores).split(batch), torch.tensor(target).split(batch), strict=True):
        metric.update(part, labels)
    return metric.compute()


@given(
    st.integers(0, 999), st.integers(0, 150), st.booleans(), st.integers(1, 3), st.integers(3, 40), st.integers(1, 7)
)
def test_the_stream_equals_a_slow_sweep(seed, samples, ties, k, batch, block):
    scores, target, seen = problem(seed, samples, ties=ties)
    candidates = np.arange(12) < 12 - seed % 4
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cocge_pyg.core.topk._MAX_BLOCK_COLUMNS", block)
        metrics = measure(scores, target, seen, candidates, k, batch)
    expected = slow_protocol(scores, target, seen, np.flatnonzero(candidates), k)
    assert {name: getattr(metrics, name) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("k", [1, 2])
def test_the_exact_auc_is_the_area_of_a_fine_sweep(k):
    scores, target, seen = problem(3, 60, ties=True)
    points = [accuracies(scores, target, seen, range(12), bias, k) for bias in np.arange(-12.25, 12, 0.5)]
    assert measure(scores, target, seen, k=k).exact_auc == pytest.approx(area(points))


def test_the_reported_bias_gives_the_reported_accuracies():
    scores, target, seen = problem(1, 200, ties=False)
    metrics = measure(scores, target, seen)
    assert accuracies(scores, target, seen, range(12), metrics.bias, 1) == pytest.approx((metrics.seen, metrics.unseen))
    assert metrics.best_hm == pytest.approx(2 / (1 / metrics.seen + 1 / metrics.unseen))


def test_the_last_bias_means_unseen_only_at_any_scale():
    scores, target, seen = problem(1, 100, ties=False)
    assert measure(scores * 1e6, target, seen).best_unseen == measure(scores, target, seen).best_unseen


def test_a_split_with_one_kind_of_label_gets_the_figures_that_exist():
    scores, seen = np.array([[2.0, 1, 0, 0], [0, 0, 1, 2]]), np.array([True, False, True, False])
    only_seen, only_unseen = measure(scores, np.array([0, 0]), seen), measure(scores, np.array([1, 3]), seen)
    assert (only_seen.auc, only_seen.best_seen, only_seen.best_unseen) == (None, 50, None)
    assert (only_unseen.auc, only_unseen.best_seen, only_unseen.best_unseen) == (None, None, 100)


def test_a_space_gives_state_and_object_accuracy():
    metric = CompositionMetric(CompositionSpace.from_pairs([("a", "x"), ("b", "y")]))
    metric.update(torch.eye(4)[[0, 1]], torch.tensor([0, 3]))
    metrics = metric.compute()
    assert (metrics.state_accuracy, metrics.object_accuracy) == (50, 100)


@pytest.mark.parametrize(
    ("scores", "target", "message"),
    [
        ([[0.0, float("nan")]], [0], "NaN"),
        ([[0.0, 1, 2]], [0], r"Give \[1, 2\]"),
        ([[0.0, 1]], [2], "Columns are 0 to 1"),
        ([[0.0, 1]], [0.0], "one integer a sample"),
    ],
)
def test_bad_batches_are_refused(scores, target, message):
    with pytest.raises(CocgeError, match=message):
        CompositionMetric(torch.tensor([True, False])).update(torch.tensor(scores), torch.tensor(target))


@given(st.integers(1, 6), st.integers(1, 30))
def test_running_top_k_equals_a_stable_sort(k, block):
    scores = torch.randint(4, (9, 23)).double()
    top = RunningTopK(9, k, scores.device)
    for ids in torch.arange(23).split(block):
        top.add(scores[:, ids], ids)
    assert torch.equal(top.ids, scores.sort(dim=1, descending=True, stable=True).indices[:, :k])


def test_the_threshold_search_equals_evaluating_each_threshold():
    space = make_space(6, 7)
    rho = random_rho(space)
    target = torch.multinomial((rho.flatten() > 0.3).double(), 300, replacement=True)
    scores = torch.randn(300, 42) + 2 * torch.eye(42)[target]

    def auc(threshold):
        metric = CompositionMetric(space, hard_mask(space, rho, threshold))
        metric.update(scores, target)
        return metric.compute().auc

    unseen = rho.flatten()[~space.seen_mask]
    best = max(map(auc, torch.linspace(float(unseen.max()), float(unseen.min()) - 1e-6, 50).tolist()))
    assert auc(best_threshold(space, rho, lambda ids: scores[:, ids], target)) == best > auc(-2)


@pytest.mark.parametrize("k", [1, 3])
def test_the_whole_curve_and_its_best_mean_are_those_of_a_fine_sweep(k):
    scores, target, seen = problem(3, 60, ties=True)
    points = [accuracies(scores, target, seen, range(12), bias, k) for bias in np.arange(-12.25, 12, 0.5)]
    metrics = measure(scores, target, seen, k=k)
    curve = metrics.exact_curve
    assert np.allclose(list(zip(curve.seen, curve.unseen, strict=True)), list(dict.fromkeys(points)))
    assert metrics.exact_hm == pytest.approx(max(2 * s * u / (s + u) for s, u in points))
    at_bias = accuracies(scores, target, seen, range(12), metrics.exact_bias, k)
    assert metrics.exact_hm == pytest.approx(2 / (1 / at_bias[0] + 1 / at_bias[1]))
    assert "exact_curve" not in metrics.to_dict()
    assert metrics.to_dict(whole_curve=True)["exact_curve"]["bias"] == curve.bias


def test_a_warning_says_when_the_grids_offset_changes_the_result(caplog):
    scores, target, seen = problem(1, 200, ties=False)
    large = measure(scores, target, seen)
    assert caplog.text == ""
    small = measure(scores * 1e-5, target, seen)
    assert f"the AUC is {small.auc:.2f} with it and {large.auc:.2f} without" in caplog.text
    assert small.auc == pytest.approx(slow_protocol(scores * 1e-5, target, seen, range(12), 1)["auc"])
    assert (small.exact_auc, small.exact_hm) == pytest.approx((large.exact_auc, large.exact_hm))


@pytest.mark.parametrize("k", [1, 2, 5, 12])
def test_state_and_object_accuracy_are_top_k_too(k):
    space, (scores, target, _) = make_space(3, 4), problem(2, 80, ties=True)
    metric = CompositionMetric(space, topk=k)
    metric.update(torch.tensor(scores), torch.tensor(target))
    metrics, seen = metric.compute(), space.seen_mask.numpy()
    best = [[c for c in range(12) if is_right(row, c, seen, range(12), metrics.bias, k)] for row in scores]
    expected = [100 * (part(best, 4) == part(target, 4)[:, None]).any(1).mean() for part in (np.floor_divide, np.mod)]
    assert [metrics.state_accuracy, metrics.object_accuracy] == pytest.approx(expected)


def test_ready_made_best_candidates_give_the_same_without_listing_the_columns():
    scores, target, seen = problem(4, 50, ties=True)
    groups = [torch.tensor(scores).masked_fill(torch.tensor(other), -torch.inf) for other in (~seen, seen)]
    best, ids = torch.stack(groups, 1).sort(descending=True, stable=True)
    metric = CompositionMetric(torch.tensor(seen), topk=2)
    metric._add_best(best[..., :2], ids[..., :2], torch.tensor(target))
    assert metric.compute() == measure(scores, target, seen, k=2)
    assert "_groups" not in vars(metric)


def test_a_repeated_sample_counts_once():
    scores, target, seen = problem(5, 9, ties=False)
    metric = CompositionMetric(torch.tensor(seen))
    for rows in torch.utils.data.DistributedSampler(target, 3, 0), [], range(11):
        rows = torch.tensor(list(rows), dtype=torch.long)
        metric.update(torch.tensor(scores)[rows], torch.tensor(target)[rows], sample_ids=rows)
    assert metric.compute(across_ranks=True) == measure(scores, target, seen)
