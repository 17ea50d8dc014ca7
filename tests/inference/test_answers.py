"""Pruned answers equal scanned ones, and probabilities follow the share of unseen pairs."""

import math
import shutil
from dataclasses import replace

import pytest
import torch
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
    train,
)
from cocge_pyg.core import separable_scores
from cocge_pyg.core.calibration import Calibration
from cocge_pyg.inference.answering import Contest
from cocge_pyg.models import Candidates, CompositionModel, PriorTree, Scores, SeparableScores, create_model
from tests.helpers import FEATURES, make_batch, make_model, make_space, make_words, run_python, spaces


class Separable(CompositionModel):
    """Its features are its logits."""

    def __init__(self, space, prior):
        super().__init__(space)
        self.prior = PriorTree([(0, 1, prior)])

    def scorer(self, features):
        return SeparableScores(self.space, features.split(list(self.space.shape), dim=1), self.prior)

    def loss(self, features, labels):
        return self.scorer(features).cross_entropy(labels)


def separable(space, scale=3.0, whole_numbers=False):
    """Whole numbers make many scores equal."""
    prior, logits = torch.randn(space.shape), scale * torch.randn(40, space.num_primitives)
    return Separable(space, prior.round() if whole_numbers else prior), logits.round() if whole_numbers else logits


def assert_searches_agree(pruned, k, candidates, **tolerance):
    scan = Scores(pruned.space, pruned, pruned.logits[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(separable_scores, "_FEW_CANDIDATES", 0)
        assert_close(pruned.best(k, candidates), scan.best(k, candidates), **tolerance)
        found, expected = (each.tally(k, candidates, Calibration(bias=1, temperature=2)) for each in (pruned, scan))
        totals = (each.totals([0.5, 2], candidates).softmax(dim=2) for each in (pruned, scan))
        assert_close(*totals, rtol=1e-3, atol=1e-5)
    assert torch.equal(found.ids, expected.ids)
    for part in range(1 + len(found.by_factor)):
        chances = (([tally.logits, *tally.by_factor][part] - tally.total[:, None]).exp() for tally in (found, expected))
        assert_close(*chances, rtol=1e-4, atol=1e-6)


@given(spaces(), st.integers(1, 4), st.booleans(), st.sampled_from([0.5, 3.0, 60.0]), st.integers(0, 99))
def test_pruning_changes_no_answer_and_no_figure(space, k, ties, scale, seed):
    torch.manual_seed(seed)
    model, features = separable(space, scale, ties)
    mask = (torch.rand(space.grid_size) < (0.8 if seed % 2 else 0.3)).index_fill(0, torch.arange(4), True)
    candidates = Candidates.of(space, mask)
    assert_searches_agree(model.scores(features), k, candidates, rtol=0, atol=0)
    assert candidates.prepared(model.prior, lambda: None) is not None
    labels, metric = torch.randint(space.grid_size, (len(features),)), CompositionMetric(space, mask, topk=k)
    metric.update(model(features, torch.arange(space.grid_size)), labels)
    assert Contest(model, candidates).metrics(features, labels, k).to_dict() == metric.compute().to_dict()


@given(st.lists(st.integers(3, 4), min_size=2, max_size=4), st.booleans(), st.booleans(), st.integers(0, 99))
def test_any_number_of_factors_takes_exclusions_and_known_names(shape, has_prior, is_given, seed):
    torch.manual_seed(seed)
    names, draws = [list(map(str, range(size))) for size in shape], torch.rand(math.prod(shape))
    space = CompositionSpace(*names[:2], (draws < 0.4).nonzero()[:, 0], further=names[2:])
    links = [(side - 1, side, torch.randn(shape[side - 1 : side + 1])) for side in range(1, len(shape))]
    scores = SeparableScores(space, [torch.randn(5, size) for size in shape], PriorTree(links) if has_prior else None)
    allowed = ((draws < 0.3) | (draws > 0.5)).index_fill(0, torch.arange(2), True)
    candidates = Candidates(space).without((~allowed).nonzero()[:, 0])
    if is_given:
        candidates = candidates.with_names([*[None] * (len(shape) - 1), 1])
        allowed &= space.factorize(space.pair_ids)[-1] == 1
    assert (candidates.count, candidates.mask().tolist()) == (allowed.sum(), allowed.tolist())
    assert torch.equal(candidates.has(space.pair_ids), allowed)
    assert_searches_agree(scores, 3, candidates, rtol=0, atol=1e-5)


def drawn_from(model, features, temperature, bias):
    return ((model(features) + bias * ~model.seen_mask) / temperature).softmax(dim=1).multinomial(1)[:, 0]


def unseen_chance(predictor, features):
    answers = predictor.predict_features(features, topk=predictor.space.grid_size)
    return sum(choice.probability for answer in answers for choice in answer.choices if not choice.seen) / len(answers)


@pytest.mark.parametrize("pruned", [True, False])
def test_calibration_recovers_what_drew_the_labels_from_a_sample_with_another_mix(pruned):
    space = make_space(5, 6)
    model = separable(space)[0] if pruned else make_model(space, dtype=torch.float32).eval()
    features, unit = torch.randn(8000, space.num_primitives if pruned else FEATURES), 1.0 if pruned else 0.05
    labels = drawn_from(model, features, unit, -unit)
    is_unseen = ~space.seen_mask[labels]
    kept = ~is_unseen | (torch.rand(len(labels)) < 0.4)
    fit = Contest.among(model).calibrate(features[kept], labels[kept], float(is_unseen.float().mean()))
    assert (fit.temperature, fit.bias) == pytest.approx((unit, -unit), rel=0.15)


def test_another_share_multiplies_the_odds_of_unseen_pairs(own_run):
    low, high = (Predictor.load(own_run, unseen_share=share) for share in (0.1, 0.5))
    row = torch.zeros(1, low.checkpoint.feature_dim)
    odds = [chance / (1 - chance) for chance in (unseen_chance(low, row), unseen_chance(high, row))]
    assert odds[1] / odds[0] == pytest.approx(9, rel=1e-3)
    for share in 0, 1, float("nan"):
        with pytest.raises(CocgeError, match="between 0 and 1"):
            Predictor.load(own_run, unseen_share=share)


def test_resuming_with_another_share_calibrates_again_without_training(labels, own_run, tmp_path):
    run, before = shutil.copytree(own_run, tmp_path / "run"), Checkpoint.load(own_run)
    history = train(labels, run, before.config.updated(unseen_share=0.7), resume=True).history
    after = Checkpoint.load(run)
    assert (len(history), after.epoch, after.unseen_share) == (12, before.epoch, 0.7)
    assert after.bias > before.bias
    assert_close(after.model.state_dict(), before.model.state_dict())


def test_each_factors_probability_is_the_sum_over_its_pairs(own_run):
    predictor = Predictor.load(own_run)
    (answer,) = predictor.predict_features(torch.zeros(1, predictor.checkpoint.feature_dim), topk=99)
    for side, names in ("state", answer.states), ("object", answer.objects):
        sums = [sum(c.probability for c in answer.choices if getattr(c, side) == name.name) for name in names]
        assert [name.probability for name in names] == pytest.approx(sorted(sums, reverse=True), abs=1e-6)
        assert sum(sums) == pytest.approx(1)


def test_chosen_candidates_survive_saving_and_new_names(own_run, labels, tmp_path):
    checkpoint = Checkpoint.load(own_run)
    chosen = checkpoint.space.decode([1, 8])
    Predictor(checkpoint, candidates=checkpoint.space.mask(torch.tensor([1, 8]))).save(tmp_path / "model.safetensors")
    loaded = Predictor.load(tmp_path / "model.safetensors")
    for predictor in loaded, loaded.extended(states=["navy"], words=[str(labels.with_name("words.txt"))]):
        (answer,) = predictor.predict_features(torch.zeros(1, checkpoint.feature_dim), topk=99)
        assert sorted((c.state, c.object) for c in answer.choices if c.state != "navy") == chosen


def test_a_model_of_ones_own_loop_predicts_and_is_saved_only_if_it_can_be_built_again(tmp_path):
    space, config = make_space(), Config.create(model="compcos")
    words = make_words(space, dtype=torch.float32)
    model, batch = create_model("compcos", space, *words, FEATURES), make_batch(space, 20, torch.float32)
    with pytest.raises(CocgeError, match="its config and words"):
        Predictor.from_model(model, *batch).save(tmp_path / "model.safetensors")
    with pytest.raises(CocgeError, match="does not describe this CompCos"):
        Predictor.from_model(model, *batch, config=Config.create(model="cge"), words=torch.cat(words))
    predictor = Predictor.from_model(model, *batch, config=config, words=torch.cat(words))
    predictor.save(tmp_path / "model.safetensors")
    assert Predictor.load(tmp_path / "model.safetensors").predict_features(batch[0]) == predictor.predict_features(
        batch[0]
    )
    assert model.training


def test_impossible_pairs_rank_last_also_by_distance():
    space = make_space()
    pair = int((~space.seen_mask).nonzero()[0])
    config = Config.create(model="cocge", similarity="distance", impossible=space.decode([pair]))
    checkpoint = Checkpoint.untrained(config, space, 50 * torch.randn(space.num_primitives, 5), FEATURES, None)
    checkpoint.model.end_epoch()
    assert Predictor(replace(checkpoint)).unseen_pairs(topk=1, least=True)[0][0] == space.decode([pair])[0]


def test_a_loop_that_forgets_end_epoch_is_warned():
    model = make_model(make_space(), epochs=0)
    batch = make_batch(model.space)
    for _ in range(20):
        model.loss(*batch)
    with pytest.warns(UserWarning, match="end_epoch"):
        evaluate_model(model, *batch)


@pytest.mark.slow
def test_importing_prints_nothing():
    done = run_python("-c", "from cocge_pyg import Predictor")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(("share", "warns"), [(0.02, True), (0.5, False)])
def test_a_new_name_that_could_hardly_win_is_warned_of(own_run, share, warns, caplog):
    Predictor.load(own_run, unseen_share=share).extended(states=["navy"])
    assert ("will seldom come first" in caplog.text) == warns
