import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cocge_pyg import Checkpoint, CompositionSpace, Config, Knowledge, Predictor, estimate_feasibility, fit
from cocge_pyg.core.pair_prior import log_pair_prior
from cocge_pyg.models import SeparableScores, create_model, model_options
from cocge_pyg.nn.whitening import Whitening
from tests.helpers import FEATURES, clustered_world, make_batch, make_space, make_words


def observed(space=None, words=None, **options):
    space = space or make_space(4, 5)
    model = create_model("cocge-prior", space, *(words or make_words(space)), FEATURES, whiten=8, width=6, **options)
    model.double().observe(*make_batch(space, 30))
    return model.eval()


def test_the_score_and_the_loss_equal_a_plain_softmax_over_the_grid():
    model = observed()
    features, labels = make_batch(model.space)
    hidden = model.shared((features - model.mean) / model.deviation @ model.whitening.matrix)
    by_state, by_object = (
        F.linear(hidden, head.own.weight + 2 * len(head.words) / 300 * head.words @ head.shared.weight.T, head.own.bias)
        for head in model.heads
    )
    scores = (
        by_state[:, :, None]
        + by_object[:, None]
        + log_pair_prior(model.space, model.pairs[0].counts, model.pairs[0].rho, independent=True)
    ).flatten(1)
    assert_close(model(features), scores)
    fast, plain = model.loss(features, labels), F.cross_entropy(scores, labels)
    assert_close(fast, plain)
    assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in (fast, plain)))


def test_its_feasibility_is_link_prediction_unless_that_is_turned_off():
    space, words, feasible = clustered_world()
    model, without = (observed(space, words, link_prior=on) for on in (True, False))
    assert_close(
        model.feasibility().float(), estimate_feasibility(space, *words, model.pairs[0].counts), atol=0.05, rtol=0
    )
    unseen = ~space.seen_mask.view(space.shape)
    assert model.feasibility()[feasible & unseen].mean() > model.feasibility()[~feasible].mean() + 0.5
    assert not without.feasibility()[unseen].any()


def test_without_link_prediction_unseen_pairs_follow_their_names_shares():
    space = CompositionSpace("ab", "xyz", torch.tensor([0, 1, 2, 3]))
    prior = log_pair_prior(space, torch.tensor([5.0, 6, 2, 7]), space.seen_mask.view(2, 3).float(), independent=True)
    assert_close(prior[1, 1:].exp(), 0.02 * torch.tensor([6, 2]) / 8)
    assert prior.exp().sum() == pytest.approx(1)


def test_a_users_prior_moves_the_answers_and_leaves_training_alone():
    model = observed()
    batch, pair = make_batch(model.space), int((~model.seen_mask).nonzero()[0])
    before, loss = model(batch[0]), model.loss(*batch)
    ((state, object_),) = model.space.decode([pair])
    model.set_knowledge(Knowledge(prior={state: {object_: -0.5}}))
    change = (model(batch[0]) - before)[0]
    assert (change.abs() > 1e-6).nonzero().tolist() == [[pair]]
    assert change[pair].neg().exp().item() == pytest.approx(9)
    assert_close(model.loss(*batch), loss)


def test_the_cosines_join_the_score_and_end_the_pruning():
    model = observed(graph_weight=0.5, hidden=4, embedding=4)
    features = make_batch(model.space)[0]
    whole, cosines = model(features), model.cosines(model._hidden(features))
    assert not isinstance(model.scores(torch.zeros(1, FEATURES)), SeparableScores)
    model.cosines = None
    assert_close(whole - model(features), 0.5 * cosines / 0.1)


def test_the_preset_takes_every_setting_that_it_took_in_release_0_1(caplog):
    settings = {**model_options("cocge-plus"), "graph_weight": 0, "hidden": 8}
    assert Config.create("best", **settings).options.items() >= settings.items()
    observed(hidden=8)
    assert "hidden: no effect, unless graph_weight" in caplog.text


@pytest.mark.parametrize(("objects", "whitens"), [(49, False), (50, True)])
def test_only_a_large_grid_is_whitened_by_default(objects, whitens):
    space = make_space(50, objects)
    assert (create_model("cocge-prior", space, *make_words(space), FEATURES).whitening is not None) == whitens


def test_whitening_evens_out_strong_directions_and_survives_constant_features():
    features = torch.randn(2000, 2) * torch.tensor([3.0, 1.0]) @ torch.linalg.qr(torch.randn(2, 2)).Q
    whitening = Whitening(2, 4)
    whitening.fit(features, torch.zeros(2), torch.full((2,), 0.01))
    sizes = torch.linalg.svdvals(whitening(features))
    assert sizes[0] / sizes[1] == pytest.approx(1, abs=0.01)
    whitening.fit(torch.zeros(5, 2), torch.zeros(2), torch.ones(2))
    assert whitening.matrix.isfinite().all()


def test_a_small_grid_says_that_it_cannot_tell_what_is_feasible(tmp_path, cocge):
    pairs = [(s, o) for s in "abcd" for o in "wxyz" if (s, o) != ("a", "w")] * 4
    fit(torch.randn(60, 9), pairs, epochs=1).save(tmp_path / "model.safetensors")
    _, out, _ = cocge("feasibility", tmp_path / "model.safetensors")
    assert "too few" in out
    assert "plausible unseen pairs:" not in out


@pytest.mark.parametrize("name", ["cocge", "compcos"])
def test_the_papers_models_take_it_as_their_rho(name):
    space, words, _ = clustered_world()
    model = create_model(name, space, *words, FEATURES, rho_source="links")
    model.end_epoch()
    assert_close(model.feasibility(), estimate_feasibility(space, *words))
    assert Config.create("cgqa", model=name).options["rho_source"] == "embeddings"


def test_a_new_names_classifier_is_as_long_as_the_others_also_for_a_remote_word():
    words, config = torch.randn(13, 64), Config.create(model="cocge-prior")
    old = Predictor(Checkpoint.untrained(config, make_space(9, 4), words, FEATURES, None), device="cpu")
    wider = old.extended(states=["y", "z"], vectors={"y": words[2], "z": torch.randn(64)})
    known, rows = (predictor.checkpoint.model.heads[0].own.weight for predictor in (old, wider))
    offsets = rows - known.mean(dim=0)
    assert torch.equal(rows[:9], known)
    assert_close(offsets[9:].norm(dim=1), offsets[:9].norm(dim=1).mean().expand(2))
    assert F.cosine_similarity(offsets[9], offsets[2], dim=0) > 0.95
