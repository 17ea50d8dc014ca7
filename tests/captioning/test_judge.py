import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cocge_pyg.captioning.evaluation import hard_pairs
from cocge_pyg.captioning.judge import Judge, contrastive_loss, recall_sum, softmax_loss
from cocge_pyg.captioning.look_alikes import LookAlikes, nearest_others


@pytest.mark.parametrize(("hardest", "reduce"), [(True, max), (False, sum)])
def test_the_hinge_equals_its_formula(hardest, reduce):
    s = torch.rand(5, 5)
    expected = [
        reduce(max(0, 0.2 + s[i, j] - s[i, i]) for j in range(5) if j != i)
        + reduce(max(0, 0.2 + s[j, i] - s[i, i]) for j in range(5) if j != i)
        for i in range(5)
    ]
    assert_close(contrastive_loss(s, 0.2, hardest=hardest), torch.tensor(expected))


def test_the_softmax_loss_equals_its_formula():
    s = torch.rand(5, 5)
    odds = (10 * s).exp()
    chances = torch.cat([odds.diagonal() / odds.sum(dim=0), odds.diagonal() / odds.sum(dim=1)])
    assert_close(softmax_loss(s), -chances.log().mean())


def test_a_captions_embedding_does_not_depend_on_its_batch():
    judge, captions = Judge(3, 9, width=4, word_width=5), torch.tensor([[2, 3, 0, 0], [4, 5, 6, 7], [0, 0, 0, 0]])
    assert_close(judge.embed_captions(captions), torch.cat([judge.embed_captions(row[None]) for row in captions]))


def test_recall_equals_sorting_and_a_collapsed_model_gets_none():
    images, owner = F.normalize(torch.randn(30, 4)), torch.arange(30).repeat_interleave(2)
    captions = F.normalize(images[owner] + torch.randn(60, 4))
    scores = images @ captions.T
    hits = (
        owner[scores.argsort(dim=1, descending=True)] == torch.arange(30)[:, None],
        scores.T.argsort(dim=1, descending=True) == owner[:, None],
    )
    expected = sum(100 * side[:, :k].any(dim=1).double().mean() for side in hits for k in (1, 5, 10))
    assert recall_sum(images, captions, owner) == pytest.approx(expected)
    assert recall_sum(images[[0] * 30], captions[[0] * 60], owner) == 0


def test_an_images_distractor_is_its_nearest_and_hard_pairs_share_their_words():
    distractors = nearest_others(torch.tensor([[0.0], [1], [5], [5.5], [9]]), 1)[:, 0]
    assert distractors.tolist() == [1, 0, 3, 2, 3]
    assert hard_pairs([tuple(text) for text in ("ab", "cd", "ab", "bc", "cb")], distractors).tolist() == [0, 0, 0, 0, 1]


def test_look_alikes_stand_together_in_an_order_that_changes():
    kinds = torch.arange(40) % 10
    groups = LookAlikes(100 * kinds[:, None] + torch.rand(40, 2), 4)
    first, second = groups.order(), groups.order()
    assert sorted(first.tolist()) == [*range(40)]
    assert all(len(group.unique()) == 1 for group in kinds[first].split(4))
    assert not torch.equal(first, second)


@pytest.mark.parametrize("images", [1, 2, 7])
def test_copies_and_groups_larger_than_the_data_lose_no_image(images):
    assert sorted(LookAlikes(torch.zeros(images, 3), 5).order().tolist()) == [*range(images)]
