from itertools import product

import pytest
import torch
from torch.testing import assert_close

from cocge_pyg.captioning.captioners import AttentionCaptioner, FCCaptioner, MaxoutCell
from cocge_pyg.captioning.decoding import FAULT_COST, beam_search, greedy, log_likelihood, sample
from cocge_pyg.captioning.loops import open_words, repeats_a_trigram
from cocge_pyg.captioning.objectives import leave_one_out_loss, self_critical_loss
from cocge_pyg.captioning.tokens import EOS, UNKNOWN, token_mask

TOKENS, LENGTH = 4, 3
ALL = torch.tensor(
    [[*words, *[EOS] * (LENGTH - n)] for n in range(LENGTH + 1) for words in product(range(1, TOKENS), repeat=n)]
)


@pytest.fixture(params=[FCCaptioner, AttentionCaptioner])
def model(request):
    model = request.param(5, TOKENS, width=6, dropout=0.5).double().eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.8)
    return model


@pytest.fixture
def features():
    return torch.randn(6, 4, 5, dtype=torch.float64)


def enumerated(model, image):
    """Every caption's log-probability, one word at a time."""
    totals = []
    for caption in ALL:
        state, token, total = model.begin(image[None]), torch.tensor([model.start]), 0
        for word in caption[token_mask(caption)]:
            state, token = model.step(token, state), word[None]
            total = total + model.log_probabilities(state[0])[0, word]
        totals.append(total)
    return torch.stack(totals)


def test_the_likelihood_equals_the_plain_loop_and_sums_to_one(model, features):
    plain, batched = enumerated(model, features[0]), log_likelihood(model, features[:1].expand(len(ALL), -1, -1), ALL)
    assert_close(batched, plain)
    assert plain.exp().sum().item() == pytest.approx(1)
    weights = list(model.parameters())
    assert_close(torch.autograd.grad(batched.sum(), weights), torch.autograd.grad(plain.sum(), weights))


def test_own_words_change_what_is_fed_but_not_the_first_word(model, features):
    captions = ALL[-6:]
    assert not torch.allclose(log_likelihood(model, features, captions, 1.0), log_likelihood(model, features, captions))
    assert_close(
        log_likelihood(model, features, captions[:, :1], 1.0), log_likelihood(model, features, captions[:, :1])
    )


@pytest.mark.parametrize("readable", [False, True])
def test_a_wide_beam_equals_exhaustive_search(model, features, readable):
    captions, scores = beam_search(model, features, LENGTH, width=64, keep=5, readable=readable)
    allowed = ~((ALL == UNKNOWN).any(dim=1) | (ALL[:, 0] == EOS)) if readable else torch.ones(len(ALL), dtype=bool)
    for row, image in enumerate(features):
        best, places = enumerated(model, image)[allowed].topk(5)
        assert_close([captions[row], scores[row]], [ALL[allowed][places], best])


def test_blocking_leaves_exactly_the_captions_without_a_loop_or_an_open_end(model, features):
    every = [words for n in range(1, 7) for words in product((2, 3), repeat=n)]
    good = {words for words in every if words[-1] != 2 and not repeats_a_trigram(words)}
    is_open = torch.arange(TOKENS) == 2
    captions, scores = beam_search(model, features, 6, width=256, keep=len(every), readable=True, is_open=is_open)
    for image, found, totals in zip(features, captions, scores, strict=True):
        kept = totals > -FAULT_COST
        assert {tuple(row[row != EOS].tolist()) for row in found[kept]} == good
        assert_close(totals[kept], log_likelihood(model, image.expand(len(good), -1, -1), found[kept]))


def test_a_caption_is_given_even_if_every_word_is_open(model, features):
    captions, _ = beam_search(model, features, 4, width=2, readable=True, is_open=torch.arange(TOKENS) >= 2)
    assert (captions[:, 0, 0] >= 2).all()


def test_open_words_are_common_and_seldom_last():
    captions = [("a", "dog", "with", "a", "hat")] * 300 + [("a", "dog")] * 9 + [("rare", "dog", "with")]
    assert open_words(captions) == ["a", "with"]


def test_a_beam_of_one_is_greedy(model, features):
    assert torch.equal(beam_search(model, features, 7, width=1)[0][:, 0], greedy(model, features, 7))


def test_samples_follow_the_model_and_carry_their_probability(model, features):
    captions, totals = sample(model, features[:1].expand(20_000, -1, -1), LENGTH)
    exact, which = enumerated(model, features[0]), (captions[:, None] == ALL).all(dim=2).double()
    assert_close(totals, which @ exact)
    assert_close(which.mean(dim=0), exact.exp(), atol=0.012, rtol=0)


@pytest.mark.parametrize("samples", [1, 2])
def test_the_estimator_follows_the_exact_gradient_of_the_expected_reward(samples, model, features):
    weights, rewards, drawn = list(model.parameters()), 5 + torch.rand(len(ALL), dtype=torch.float64), []

    def reward(captions):
        drawn.append(captions)
        return (captions[:, None] == ALL).all(dim=2).double() @ rewards

    def gradient(value):
        return torch.cat([part.flatten() for part in torch.autograd.grad(value, weights)])

    arguments = model, features[:1].expand(50_000 // samples, -1, -1), reward, LENGTH
    loss = self_critical_loss(*arguments) if samples == 1 else leave_one_out_loss(*arguments, samples)
    estimate = gradient(-loss * token_mask(torch.cat(drawn[:samples])).sum() / 50_000)
    exact = gradient(enumerated(model, features[0]).exp() @ rewards)
    assert (estimate - exact).norm() < 0.05 * exact.norm()


def test_padded_regions_are_not_attended(features):
    model = AttentionCaptioner(5, TOKENS, width=6, dropout=0).double()
    padded = torch.cat([features, torch.zeros_like(features)], dim=1)
    assert_close(log_likelihood(model, padded, ALL[-6:]), log_likelihood(model, features, ALL[-6:]))


def test_the_cell_is_a_maxout_whose_gates_do_not_see_the_context():
    cell, (x, hidden, memory), context = MaxoutCell(1), torch.randn(3, 4, 1), torch.randn(4, 2)
    write, keep, show, first, second = cell.maps(torch.cat([x, hidden], dim=1)).split(1, dim=1)
    expected = keep.sigmoid() * memory + write.sigmoid() * (first + context[:, :1]).maximum(second + context[:, 1:])
    assert_close(cell(x, hidden, memory, context), (show.sigmoid() * expected.tanh(), expected))
