import pytest
import torch
from torch.testing import assert_close

from cocge_pyg import Config
from cocge_pyg.nn.sampling import PairSampler
from tests.helpers import loss_and_gradients, make_batch, make_model, make_space


def test_the_sampled_denominator_is_unbiased():
    seen = torch.arange(200) % 10 == 0
    offset, logits = (3 * torch.randn(200)).masked_fill(seen, 0), torch.randn(200)
    sampler = PairSampler(offset, seen)
    draws = [sampler.draw(15) for _ in range(3000)]
    estimates = torch.stack([(logits[ids] + corrected).exp().sum() for ids, corrected in draws])
    assert float(estimates.mean()) == pytest.approx(float((logits + offset).exp().sum()), rel=0.02)
    assert all(torch.equal(ids[:20], seen.nonzero()[:, 0]) and not seen[ids[20:]].any() for ids, _ in draws)


def test_asking_for_all_pairs_gives_the_exact_loss():
    space = make_space()
    model, batch = make_model(space), make_batch(space)
    exact = loss_and_gradients(model, batch)
    model.margins.negatives = space.grid_size
    assert_close(loss_and_gradients(model, batch), exact, rtol=0, atol=0)
    model.margins.negatives = 2
    assert loss_and_gradients(model, batch)[0] != exact[0]


def test_only_large_spaces_are_sampled_by_default_and_never_with_the_papers_presets():
    small, large = make_space(115, 245), make_space(413, 674)
    assert make_model(small).loss_pairs() == small.grid_size
    assert make_model(large).loss_pairs() == len(large.seen_ids) + 4096
    assert make_model(large, **Config.create("cgqa").options | {"hidden": 7}).loss_pairs() == large.grid_size
