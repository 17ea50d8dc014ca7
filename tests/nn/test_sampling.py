import pytest
import torch
from torch.testing import assert_close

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
