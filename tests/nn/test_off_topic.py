import pytest
import torch

from cocge_pyg.nn.off_topic import OffTopicDetector


def source(width, seed=0):
    """Draws features that vary along five directions, with a little noise along all."""
    mixing = torch.randn(5, width, generator=torch.Generator().manual_seed(seed))
    return lambda rows: 3 + torch.randn(rows, 5) @ mixing + 0.3 * torch.randn(rows, width)


def test_with_every_direction_kept_it_is_the_textbook_distance():
    draw = source(8)
    features, others = draw(400), draw(30)
    centred = (others - features.mean(dim=0)).double()
    expected = (centred @ features.double().T.cov(correction=0).inverse() * centred).sum(dim=1).sqrt()
    found = OffTopicDetector.fit(features, draw(50)).distance(others)
    torch.testing.assert_close(found, expected.float(), rtol=1e-3, atol=0)


@pytest.mark.parametrize(("rows", "held_out"), [(40, 15), (100, None), (1000, 500), (1000, None)])
def test_it_flags_strangers_and_few_others_also_with_fewer_rows_than_features(rows, held_out):
    draw = source(300)
    detector = OffTopicDetector.fit(draw(rows), held_out and draw(held_out))
    assert detector(draw(2000)).float().mean() < 0.03
    assert detector(source(300, seed=1)(200)).float().mean() > 0.95


def test_the_threshold_lets_one_in_a_hundred_held_out_rows_through():
    draw = source(20)
    held_out = draw(999)
    assert OffTopicDetector.fit(draw(200), held_out)(held_out).sum() == 9


@pytest.mark.parametrize("features", [torch.ones(60, 4), torch.eye(4).repeat(15, 1)])
def test_features_that_hardly_vary_give_finite_distances(features):
    detector = OffTopicDetector.fit(features)
    assert not detector(features).any()
    assert detector.distance(features + 5).isfinite().all()
    assert detector(features + 5).all()


def test_too_few_rows_give_no_detector():
    assert OffTopicDetector.fit(torch.randn(12, 4)) is None


def test_fitting_is_repeatable_and_leaves_the_callers_generator_alone():
    features = source(20)(100)
    before = torch.get_rng_state()
    first = OffTopicDetector.fit(features)
    assert torch.equal(before, torch.get_rng_state())
    torch.manual_seed(5)
    again = OffTopicDetector(**OffTopicDetector.fit(features).state_dict())
    torch.testing.assert_close(again.state_dict(), first.state_dict(), rtol=0, atol=0)
