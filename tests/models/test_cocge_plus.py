import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cocge_pyg import Checkpoint, CoCGE, CocgeError, CompositionSpace, Config, Knowledge, Predictor, train
from cocge_pyg.models import CoCGEPlus
from cocge_pyg.training.optimisation import Trainer
from tests.helpers import FEATURES, figures, loss_and_gradients, make_batch, make_space, make_words


def build(space, **options):
    return CoCGEPlus(space, *make_words(space), FEATURES, width=7, hidden=8, embedding=9, **options).double()


def test_the_score_and_the_loss_follow_their_formulas():
    space = CompositionSpace.from_pairs([("a", "x"), ("a", "y"), ("b", "y")])
    model, features = build(space, adjustment=2, graph_weight=0.5).eval(), torch.randn(4, FEATURES).double()
    labels = torch.tensor([0, 0, 1, 3])
    model.observe(features, labels)
    hidden = model.shared((features - features.mean(dim=0)) / features.std(dim=0, correction=0))
    by_state, by_object, images = model.state_head(hidden), model.object_head(hidden), model.projection(hidden)
    cosines = CoCGE.scorer(model, images)(torch.arange(4))
    assert_close(model(features), (by_state[:, :, None] + by_object[:, None]).flatten(1) + 5 * cosines)
    # Counts [[2, 1], [0, 1]], over the [[1.5, 1.5], [0.5, 0.5]] of independent labels.
    offset = 2 * (torch.tensor([[4 / 3, 2 / 3], [0, 2]]) + 0.1).log()
    states, objects = space.factorize(labels)
    expected = F.cross_entropy(by_state + offset.T[objects], states) + F.cross_entropy(
        by_object + offset[states], objects
    )
    expected += F.cross_entropy(cosines[:, [0, 1, 3]] / 0.1, torch.tensor([0, 0, 1, 2]))
    assert_close(model.loss(features, labels), expected)


@pytest.mark.parametrize("negatives", [0, 3])
def test_the_factored_path_equals_the_stack(negatives):
    space = make_space(4, 5)
    model, batch = build(space, negatives=negatives), make_batch(space)
    model.end_epoch()
    assert_close(loss_and_gradients(model, batch, path="factored"), loss_and_gradients(model, batch, path="gcnconv"))


@pytest.mark.parametrize("constant", [1, FEATURES])
def test_a_constant_channel_stays_harmless(constant):
    space = make_space()
    model, (features, labels) = build(space), make_batch(space, 50)
    features[:, :constant] = 3
    model.observe(features, labels)
    assert model.deviation.min() > 1e-3
    assert model.loss(features, labels).isfinite()


def test_a_new_name_with_an_old_ones_word_gets_nearly_its_classifier():
    space, words = make_space(9, 4), torch.randn(13, 32)
    old = Predictor(Checkpoint.untrained(Config.create(model="cocge-plus"), space, words, FEATURES, None), device="cpu")
    rows = old.extended(states=["z"], vectors={"z": words[2]}).checkpoint.model.state_head.weight
    assert torch.equal(rows[:9], old.checkpoint.model.state_head.weight)
    assert F.cosine_similarity(rows[9], rows[2] - rows[:9].mean(dim=0), dim=0) > 0.95


def test_the_presets_view_belongs_to_its_backbone():
    assert (Config.create("best").image_size, Config.create("best").pooled_layers) == (160, (3, 6, 9, 12))
    assert Config.create("best", backbone="models/dinov2-small/").image_size == 140
    other = Config.create("best", backbone="small-cnn", model="cocge")
    assert (other.image_size, other.pooled_layers, other.lr, other.options["hidden"]) == (None, (), 3e-4, 256)


def test_the_rate_halves_by_steps_also_across_a_resume(shapes, tmp_path, monkeypatch):
    config, rates, step = Config.create("best", backbone="small-cnn", batch_size=32, lr_half_life=40), [], Trainer.step
    whole = train(shapes, tmp_path / "whole", config.updated(epochs=3))
    monkeypatch.setattr(
        Trainer, "step", lambda t, *batch: rates.append(t.optimizer.param_groups[0]["lr"]) or step(t, *batch)
    )
    train(shapes, tmp_path / "parts", config.updated(epochs=1))
    assert figures(train(shapes, tmp_path / "parts", config.updated(epochs=3), resume=True).history) == figures(
        whole.history
    )
    assert [math.log2(config.lr / rate) * 40 for rate in rates] == pytest.approx(range(len(rates)))


def test_a_huge_channel_does_not_flatten_the_others():
    space = make_space()
    model, (features, labels) = build(space), make_batch(space, 50)
    features[:, 0] *= 1e6
    model.observe(features, labels)
    assert_close(model.deviation, features.std(dim=0, correction=0))


def test_a_prior_scales_a_pairs_odds():
    space = CompositionSpace.from_pairs([("a", "x"), ("b", "y")])
    model, features = build(space).eval(), torch.randn(1, FEATURES).double()
    before = model(features)
    model.set_knowledge(Knowledge(prior={"a": {"y": 0}, "b": {"x": -1}}))
    assert (model(features) - before).exp()[0].tolist() == pytest.approx([1, 0.5, 0.01, 1])


def test_a_new_name_does_not_depend_on_its_company_and_needs_two_old_ones():
    vectors = {name: torch.randn(8) for name in "vwx"}
    old = Predictor(
        Checkpoint.untrained(Config.create(model="cocge-plus"), make_space(3, 1), torch.randn(4, 8), FEATURES, None)
    )
    alone, together = (old.extended(states=[*names], vectors=vectors).checkpoint.model for names in ("v", "vwx"))
    assert_close(alone.graph.state_features[3], together.graph.state_features[3])
    with pytest.raises(CocgeError, match="knows one object only"):
        old.extended(objects=["v"], vectors=vectors)
