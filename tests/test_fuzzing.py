"""Whatever a file holds, a parser gives a result or our own error. ``COCGE_FUZZ=5000`` tries longer."""

import gzip
import json
import os
import struct
from argparse import Namespace
from contextlib import suppress
from functools import partial

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cocge_pyg import CocgeError, Config
from cocge_pyg.captioning import CaptionConfig
from cocge_pyg.captioning.data import read_captions
from cocge_pyg.cli.train import config_from
from cocge_pyg.data.benchmark import read_pairs
from cocge_pyg.data.sources import read_labels
from cocge_pyg.data.words.lookup import word_vectors
from cocge_pyg.models import list_models, model_options

longer = settings(max_examples=int(os.environ.get("COCGE_FUZZ", "60")))

NAMES = [f"{index}.png" for index in range(8)]
ROWS = [f"{name},{'ab'[index % 2]},{'xy'[index // 4]}" for index, name in enumerate(NAMES)]
KARPATHY = {"images": [{"filename": n, "split": "train", "sentences": [{"raw": "a", "tokens": ["a"]}]} for n in NAMES]}
COCO = {
    "images": [{"id": index, "file_name": name} for index, name in enumerate(NAMES)],
    "annotations": [{"image_id": index, "caption": "a dog"} for index in range(8)],
}
BINARY = b"2 2\n" + b"".join(word + b" " + struct.pack("<2f", 1, 2) for word in (b"red", b"dog"))
FASTTEXT = (
    struct.pack("<14id3i2q", 793712314, 12, *[1] * 8, 1, 2, 3, 1, 0.1, 2, 2, 0, 9, -1)
    + b"".join(word + bytes(10) for word in (b"red", b"dog"))
    + struct.pack("<?2q3f", False, 3, 1, 1, 2, 3)
)
SETTINGS = "model: cocge\nlr: 1e-3\nwords: [a, b]\naliases: {a: b}\nprior:\n  a: {x: 0.5}\nimpossible: [[a, y]]\n"


def words(path):
    return word_vectors(["red", "dog"], [path])


PARSERS = {
    "labels.csv": ("\n".join(["image,state,object", *ROWS]).encode(), lambda path: read_labels(path).dataset(0)),
    "pairs.txt": (b"red dog\nblue cat\n", read_pairs),
    "words.txt": (b"2 2\nred 1 2\ndog 3 4\n", words),
    "words.txt.gz": (gzip.compress(b"red 1 2\ndog 3 4\n", mtime=0), words),
    "word2vec.bin": (BINARY, words),
    "fasttext.bin": (FASTTEXT, words),
    "settings.yaml": (SETTINGS.encode(), lambda path: config_from(Namespace(config=path, set=[]))),
    "captions.csv": ("\n".join(["image,caption,other", *ROWS]).encode(), read_captions),
    "karpathy.json": (json.dumps(KARPATHY).encode(), read_captions),
    "coco.json": (json.dumps(COCO).encode(), read_captions),
}
SIGNS = [
    *(bytes([sign]) for sign in b"\"',;\t|\n\r\0 #:-&*![]{}/\\.~0\xff"),
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b"..",
    b"nan",
]
PIECES = st.sampled_from([*SIGNS, b"9" * 30, b"x" * 300, b"\\ud800", b"\\u0000", b"\xff" * 4]) | st.binary(max_size=4)
EDITS = st.lists(st.tuples(st.integers(0, 999), st.sampled_from([0, 0, 1, 1, 4, 999]), PIECES), min_size=1, max_size=4)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.sampled_from(["\0", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    for name in NAMES:
        (folder / name).touch()
    return folder


@pytest.mark.parametrize("name", PARSERS)
def test_the_unchanged_file_is_read(name, folder):
    (folder / name).write_bytes(PARSERS[name][0])
    assert PARSERS[name][1](folder / name) is not None


@pytest.mark.parametrize("name", PARSERS)
@longer
@given(edits=EDITS)
@example(edits=[(0, 0, b"\x85")])
def test_a_damaged_file_is_read_or_named_in_our_error(name, folder, edits):
    content, parse = PARSERS[name]
    for place, removed, piece in edits:
        at = place % (len(content) + 1)
        content = content[:at] + piece + content[at + removed :]
    (folder / name).write_bytes(content)
    error = name
    try:
        parse(folder / name)
    except CocgeError as caught:
        error = str(caught)
    assert name in error


@pytest.mark.parametrize("name", ["karpathy.json", "coco.json"])
@longer
@given(data=st.data(), value=VALUES)
def test_any_value_anywhere_in_a_json_file(name, folder, data, value):
    content = node = json.loads(PARSERS[name][0])
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not isinstance(node[key], dict | list) or data.draw(st.integers(0, 5)) == 5:
            break
        node = node[key]
    node[key] = value
    (folder / name).write_text(json.dumps(content))
    with suppress(CocgeError):
        assert len(read_captions(folder / name).split("train")) >= 2


@longer
@given(data=st.data(), model=st.sampled_from(list_models()), value=VALUES)
def test_any_value_for_any_setting_is_refused_or_can_be_stored(data, model, value):
    def accepted(make, names):
        with suppress(CocgeError):
            return make(**{data.draw(st.sampled_from(names)): value})

    if config := accepted(partial(Config.create, model=model), [*Config().to_dict(), *model_options(model)]):
        assert Config.from_record(json.loads(json.dumps(config.to_record(), allow_nan=False))) == config
    if config := accepted(CaptionConfig().updated, list(CaptionConfig().to_dict())):
        assert CaptionConfig.from_record(json.loads(json.dumps(config.to_dict(), allow_nan=False))) == config
