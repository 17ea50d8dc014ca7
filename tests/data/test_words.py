import gzip
import struct

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from cocge_pyg import CocgeError
from cocge_pyg.data.words.lookup import locate_sources, word_vectors

TABLE = {"faux": [1, 0], "fur": [0, 3], "traffic": [2, 2], "light": [4, 0.5], "café": [7, -8], "2": [5, 6]}
LINES = "".join(f"{word} {x} {y}\n" for word, (x, y) in TABLE.items())
BINARY = b"6 2\n" + b"".join(
    f"{word} ".encode() + struct.pack("<2f", *vector) + b"\n" for word, vector in TABLE.items()
)


@pytest.fixture
def glove(tmp_path):
    (tmp_path / "glove.txt").write_text(LINES, encoding="utf-8")
    return tmp_path / "glove.txt"


@pytest.mark.parametrize(
    "content",
    [
        LINES.encode(),
        f"6 2\n{LINES}".encode(),
        BINARY,
        gzip.compress(BINARY),
        gzip.compress(LINES.encode()),
        f"\ufeff6 2\n\n{LINES}".replace("\n", " \r\n").encode(),
        f"6 2\n{LINES}".replace(" ", "\t").encode("utf-16"),
        f"6 2\n{LINES}".encode("cp1252"),
    ],
    ids=["glove", "word2vec", "binary", "binary.gz", "text.gz", "windows", "utf-16", "cp1252"],
)
def test_every_format_gives_the_same_vectors(content, tmp_path):
    (tmp_path / "vectors").write_bytes(content)
    vectors = word_vectors(["Faux.Fur", "traffic_light", "Café", "2"], [tmp_path / "vectors"])
    assert vectors.tolist() == [[0.5, 1.5], [3, 1.25], [7, -8], [5, 6]]


def test_a_fasttext_model_gives_gensims_vectors(tmp_path):
    fasttext = pytest.importorskip("gensim.models.fasttext")
    words = ["suede", "boots", "café", "a"]
    model = fasttext.FastText([words] * 5, vector_size=8, min_count=1, bucket=500, workers=1, epochs=1)
    fasttext.save_facebook_model(model, str(tmp_path / "model.bin"))
    expected = torch.from_numpy(np.stack([model.wv[word] for word in words]))
    assert_close(word_vectors(words, [tmp_path / "model.bin"]), expected)


def test_sources_concatenate_and_aliases_apply(glove):
    assert word_vectors(["pelt"], [glove, glove], aliases={"pelt": "fur"}).tolist() == [[0, 3, 0, 3]]


def test_all_names_without_a_vector_are_listed(glove):
    glove.write_text(f"{LINES}zero 0 0\n", encoding="utf-8")
    missing = ["Faux.Leather", *(f"word{n}" for n in range(9)), "zero"]
    with pytest.raises(CocgeError) as error:
        word_vectors(["fur", *missing], [glove])
    assert f"no vector for {', '.join(map(repr, missing))}." in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"faux 1 0\nfur 1\n", "line 2: expected 2 numbers"),
        (b"faux 1 0\nfur 0,5 1,5\n", "line 2: .* decimal points"),
        (b"faux 1 0\nfur 1 nan\n", "line 2: .* NaN"),
        (b"just some text\n", "line 1: no numbers"),
        (b"PK\x03\x04", "is a zip archive, not a file of word vectors"),
        (BINARY[:-6], "ends at entry 6 of 6"),
    ],
)
def test_a_damaged_file_is_named_with_the_place(content, message, glove):
    glove.write_bytes(content)
    with pytest.raises(CocgeError, match=f"glove.txt.*{message}"):
        word_vectors(["fur"], [glove])


@pytest.mark.parametrize("name", ["glove.840B.300d.txt", "glove.42B.300d.txt.gz", "glove.twitter.27B.200d.txt"])
def test_every_published_glove_file_is_found(name, tmp_path):
    (tmp_path / name).touch()
    assert locate_sources(["glove"], tmp_path) == locate_sources([], tmp_path) == [str(tmp_path / name)]


def test_a_crawled_vocabularys_odd_tokens_neither_stop_nor_replace_plain_ones(glove):
    odd = [",", "\u00a0", "fur\u00a0", "\u200bfaux", "2\u00a0000", ". . .", "light\u00a0blue", "at\u0085"]
    content = "".join(f"{token} 2 9\n" for token in odd).encode() + b"cut\xc3 1 1\n" + LINES.encode()
    glove.write_bytes(content)
    vectors = word_vectors(["fur", "faux", "2", "light blue", "café"], [glove])
    assert vectors.tolist() == [[0, 3], [1, 0], [5, 6], [2, 9], [7, -8]]


def test_numberbatchs_english_keys_are_read(glove):
    glove.write_text("3 2\n/c/de/apple 9 9\n/c/en/apple 1 2\n/c/en/traffic_light 3 4\n")
    assert word_vectors(["Apple", "traffic light"], [glove]).tolist() == [[1, 2], [3, 4]]


def test_a_kind_stands_for_a_file_beside_the_data(glove):
    assert locate_sources(["glove"], glove.parent) == locate_sources([], glove.parent) == [str(glove)]
    with pytest.raises(CocgeError, match="has no word2vec vectors"):
        locate_sources(["word2vec"], glove.parent)


def test_a_text_encoder_in_a_folder_embeds_a_names_words(tmp_path):
    from transformers import AutoTokenizer, BertConfig, BertModel

    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nfaux\nfur\n")
    config = BertConfig(vocab_size=7, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
    model = BertModel(config).eval()
    model.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    expected = model(torch.tensor([[2, 5, 6, 3]])).last_hidden_state.mean(dim=1)
    assert_close(word_vectors(["Faux.Fur"], [tmp_path]), expected)
    with pytest.raises(CocgeError, match="no tokens for 'suede'"):
        word_vectors(["fur", "suede"], [tmp_path])
