"""What every registered model must do."""

import pytest
import torch
from torch.testing import assert_close

from cocge_pyg import CocgeError, Config, evaluate, evaluate_model, train
from cocge_pyg.config.settings import list_presets
from cocge_pyg.models import create_model, list_models, model_options
from tests.helpers import FEATURES, figures, make_batch, make_space, make_words

pytestmark = pytest.mark.parametrize("name", list_models())


def narrow(name):
    small = {"hidden": 16, "embedding": 12, "modules": 3, "width": 4, "warmup": 1}
    return {key: value for key, value in small.items() if key in model_options(name)}


def build(name, space):
    return create_model(name, space, *make_words(space, 16), FEATURES, **narrow(name)).double()


@pytest.mark.parametrize("world", ["open", "closed"])
def test_the_optimiser_gets_every_weight_and_each_has_a_gradient(name, world):
    space = make_space(4, 5, world=world)
    model = build(name, space)
    weights = [weight for group in model.parameter_groups(1e-3) for weight in group["params"]]
    assert sorted(map(id, weights)) == sorted(map(id, model.parameters()))
    for _ in range(2):
        gradients = torch.autograd.grad(model.loss(*make_batch(space)), weights)
        assert all(gradient.isfinite().all() for gradient in gradients)
        model.end_epoch()
    with pytest.raises(CocgeError, match="not ids of seen pairs"):
        model.loss(make_batch(space, 2)[0], (~space.seen_mask).nonzero()[:2, 0])


@pytest.mark.parametrize("world", ["open", "closed"])
def test_a_score_depends_on_its_image_and_its_pair_alone(name, world):
    space = make_space(4, 5, world=world)
    model, features, ids = build(name, space).eval(), make_batch(space, 7)[0], torch.randperm(20)
    whole = model(features, torch.arange(20))
    assert whole.shape == (7, 20)
    assert_close(torch.cat([model(features[2:5], part) for part in ids.split(3)], dim=1), whole[2:5, ids])


def test_it_learns_an_easy_task(name):
    space = make_space(3, 3)
    model = build(name, space).float()
    labels = space.seen_ids.repeat(8)
    states, objects = space.factorize(labels)
    features = 3 * torch.cat([torch.eye(3)[states], torch.eye(3)[objects]], dim=1)
    optimizer = torch.optim.Adam(model.parameter_groups(2e-3))
    for step in range(100):
        optimizer.zero_grad()
        model.loss(features, labels).backward()
        optimizer.step()
        if step % 25 == 24:
            model.end_epoch()
    assert evaluate_model(model, features, labels).best_seen == 100


def test_it_trains_resumes_and_evaluates_with_hard_masks(name, shapes, finished, tmp_path):
    config = Config.create(model=name, backbone="small-cnn", epochs=2, batch_size=64, device="cpu", **narrow(name))
    whole = train(shapes, tmp_path / "whole", config)
    train(shapes, tmp_path / "parts", config.updated(epochs=1))
    assert figures(train(shapes, tmp_path / "parts", config, resume=True).history) == figures(whole.history)
    plain, masked, borrowed = (
        evaluate(whole.folder, split="val", device="cpu", **mask).metrics
        for mask in ({}, {"hard_mask": True}, {"mask_from": finished.folder})
    )
    assert (plain.auc, plain.bias) == (whole.best["auc"], whole.best["bias"])
    assert masked.auc >= plain.auc
    assert borrowed.auc >= evaluate(whole.folder, split="val", device="cpu", hard_mask=False).metrics.auc


def test_every_preset_has_valid_settings_for_it(name):
    for preset in list_presets():
        for world in "open", "closed":
            assert Config.create(preset, model=name, world=world).options.keys() == model_options(name).keys()
