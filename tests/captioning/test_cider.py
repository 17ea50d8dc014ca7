import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cocge_pyg import CocgeError
from cocge_pyg.captioning.cider import CiderD
from cocge_pyg.captioning.tokens import Vocabulary

Cider = pytest.importorskip("pycocoevalcap.cider.cider").Cider

REFERENCE = st.lists(st.sampled_from("abcd"), min_size=1, max_size=9).map(tuple)
CAPTION = st.lists(st.sampled_from("abcdxy"), max_size=9).map(tuple)
CORPUS = st.lists(st.tuples(CAPTION, st.lists(REFERENCE, min_size=1, max_size=4)), min_size=2, max_size=7)


@pytest.mark.parametrize("count_end", [False, True])
@given(corpus=CORPUS, length=st.integers(1, 10))
def test_a_batch_equals_pycocoevalcap_on_the_whole_corpus(corpus, length, count_end):
    end, words = ("0",) * count_end, Vocabulary("abcdxy")
    references = {row: [" ".join(text + end) for text in texts] for row, (_, texts) in enumerate(corpus)}
    captions = {row: [" ".join((caption + end)[:length])] for row, (caption, _) in enumerate(corpus)}
    expected = torch.from_numpy(Cider().compute_score(references, captions)[1])
    cider = CiderD(
        words.encode([text for _, texts in corpus for text in texts]),
        [len(texts) for _, texts in corpus],
        count_end=count_end,
    )
    rows = torch.tensor([1, 0, len(corpus) - 1, 1])
    scores = cider(words.encode([caption for caption, _ in corpus], length)[rows], rows)
    torch.testing.assert_close(scores, expected[rows], rtol=0, atol=1e-9)


def test_a_rare_word_is_no_match_for_unknown():
    words, references = Vocabulary(["dog"]), [("zebu",), ("dog",)]
    cider = CiderD(words.with_words_of(references).encode(references), [1, 1])
    assert cider(words.encode(references), torch.arange(2)).tolist() == [0, 2.5]


def test_counts_must_fit_the_references():
    with pytest.raises(CocgeError, match="all 3 references"):
        CiderD(torch.ones(3, 2), [1, 1])
