"""Texts and given features go through the same commands as images."""

import csv
import json
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import transformers
from torch.testing import assert_close

from cocge_pyg import CocgeError, Config, Predictor, evaluate, train
from cocge_pyg.encoders import SentenceEncoder
from cocge_pyg.store.folder import RunFolder

VERBS, THINGS, FILLERS = (
    ["cut", "lift", "wash", "drop"],
    ["box", "cup", "pan", "lid"],
    ["the", "a", "my", "that", "one"],
)
ROWS = [(f"{verb} {filler} {thing}", verb, thing) for verb, thing, filler in product(VERBS, THINGS, FILLERS)]
QUICK = ["--epochs", 12, "--set", "lr=2e-2", "--set", "width=32", "--set", "input_dropout=0"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A table of texts, word vectors, and a tiny encoder."""
    root, words = tmp_path_factory.mktemp("texts"), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *VERBS, *THINGS, *FILLERS]
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words) + 1, **sizes)).save_pretrained(root / "bert")
    (root / "bert" / "vocab.txt").write_text("\n".join([*words, "[MASK]"]))
    (root / "words.txt").write_text("\n".join(f"{word} {n + 0.5} {n % 3}" for n, word in enumerate(VERBS + THINGS)))
    pd.DataFrame(ROWS, columns=["text", "verb", "thing"]).to_csv(root / "labels.csv", index=False)
    return root


@pytest.fixture(scope="module")
def matrix():
    names = torch.tensor([(VERBS.index(verb), 4 + THINGS.index(thing)) for _, verb, thing in ROWS])
    return torch.eye(8)[names].sum(dim=1) + 0.1 * torch.randn(len(ROWS), 8, generator=torch.Generator().manual_seed(0))


def test_every_command_takes_texts(folder, tmp_path, cocge):
    encoder, run = shutil.copytree(folder / "bert", tmp_path / "bert"), tmp_path / "run"
    data = folder / "labels.csv", "--input", "text", "--columns", "text,verb,thing"
    assert cocge("inspect", *data)[0] == cocge("audit", *data, "--backbone", encoder, "--out", tmp_path)[0] == 0
    assert "wash my cup" in (tmp_path / "audit.csv").read_text(encoding="utf-8-sig")
    assert "of texts that it has not seen" in cocge("train", *data, "--backbone", encoder, "--out", run, *QUICK)[1]
    shutil.rmtree(encoder)
    assert json.loads(cocge("evaluate", run, "--json")[1])["deployed"]["pair"]["percent"] > 80
    assert cocge("report", run)[0] == 0
    assert any(text in (run / "report.html").read_text(encoding="utf-8") for text, _, _ in ROWS)
    (tmp_path / "new.txt").write_text("cut a box\r\n\r\nWash MY pan\r\n", encoding="utf-8-sig")
    rows = csv.DictReader(cocge("predict", run, tmp_path / "new.txt", "--csv")[1].splitlines())
    assert [(row["text"], row["verb"], row["thing"]) for row in rows] == [
        ("cut a box", "cut", "box"),
        ("Wash MY pan", "wash", "pan"),
    ]
    assert cocge("predict", run, "--text", "lift a lid")[1].startswith("lift a lid: verb=lift thing=lid")
    (tmp_path / "new.csv").write_text("text,verb,thing\nCut  the box,cut,box\ndrop cup,drop,cup\n")
    assert (
        json.loads(cocge("evaluate", run, "--labels", tmp_path / "new.csv", "--json")[1])["deployed"]["pair"]["samples"]
        == 1
    )
    for command in ("export", run, "--out", tmp_path / "onnx"), ("retrieve", run, "cut", tmp_path):
        assert "trained on texts" in cocge(*command)[2]


@pytest.mark.parametrize("mode", [None, "cls_token", "max_tokens", "weightedmean_tokens"])
def test_a_text_is_pooled_as_its_model_says_whatever_stands_beside_it(mode, folder, tmp_path):
    place = shutil.copytree(folder / "bert", tmp_path / "bert")
    if mode:
        steps = [{"type": f"sentence_transformers.models.{name}", "path": name} for name in ("Pooling", "Normalize")]
        (place / "modules.json").write_text(json.dumps(steps))
        (place / "Pooling").mkdir()
        (place / "Pooling/config.json").write_text(
            json.dumps({"pooling_mode_mean_tokens": False, f"pooling_mode_{mode}": True})
        )
    if mode == "weightedmean_tokens":
        with pytest.raises(CocgeError, match="needs the step weightedmean"):
            SentenceEncoder.load(str(place))
        return
    encoder, given = (
        SentenceEncoder.load(str(place)),
        transformers.AutoTokenizer.from_pretrained(place)("cut box", return_tensors="pt"),
    )
    tokens = transformers.AutoModel.from_pretrained(place).eval()(**given).last_hidden_state[0].detach()
    expected = {None: tokens.mean(dim=0), "cls_token": tokens[0], "max_tokens": tokens.amax(dim=0)}[mode]
    for each in encoder, encoder, SentenceEncoder.restore(encoder.describe(), encoder.weights()):
        assert_close(each.encode(["lift the one lid", "cut box"])[1], expected / (expected.norm() if mode else 1))


@pytest.mark.parametrize("kind", ["npy", "safetensors", "parquet"])
def test_a_table_trains_on_its_features(kind, folder, matrix, tmp_path, cocge):
    table, file, run = folder / "labels.csv", tmp_path / f"x.{kind}", tmp_path / "run"

    def save(rows):
        if kind == "parquet":
            pd.read_csv(table).assign(features=rows.tolist()).to_parquet(file)
        else:
            np.save(file, rows.numpy()) if kind == "npy" else safetensors.torch.save_file({"x": rows}, file)

    save(matrix)
    data = [file, "--input", "features"] if kind == "parquet" else [table, "--features", file]
    data += ["--columns", "verb,thing"]
    status, _, err = cocge("audit", *data, "--out", tmp_path)
    assert status == 0, err
    assert cocge("train", *data, "--words", folder / "words.txt", "--out", run, *QUICK, "--no-refit")[0] == 0
    assert cocge("report", run)[0] == 0
    assert evaluate(run).metrics.seen_only == 100
    first, *others = json.loads(cocge("predict", run, file, "--json", "--unseen-share", 0.3)[1])
    assert (first["row"], first["choices"][0]["verb"], len(others)) == ("1", "cut", len(ROWS) - 1)
    assert Predictor.load(run).predict(matrix[:2]) == Predictor.load(run).predict_features(matrix[:2])
    moved = shutil.move(file, tmp_path / f"moved.{kind}")
    assert cocge("evaluate", run, "--data" if kind == "parquet" else "--features", moved)[0] == 0
    save(matrix.index_fill(0, torch.tensor(int(RunFolder(run).own_labels().test.images[0][4:]) - 1), 7))
    assert "have changed since" in cocge("train", *data, "--out", run, "--resume")[2]
    assert "no longer holds the run's rows" in cocge("evaluate", run)[2]
    save(matrix + 0.01)
    new = ["--labels", data[0], *data[1:3] * (kind != "parquet"), "--json"]
    assert json.loads(cocge("evaluate", run, *new)[1])["deployed"]["pair"]["samples"] == len(ROWS)


def test_features_that_cannot_be_matched_with_their_rows_are_refused(folder, matrix, tmp_path):
    np.save(tmp_path / "x.npy", matrix[1:].numpy())
    config = Config.create("best", features=tmp_path / "x.npy", columns="verb,thing", skip_bad_rows=True)
    with pytest.raises(CocgeError, match="has 79 rows, and .* 80"):
        train(folder / "labels.csv", tmp_path / "run", config)
    with pytest.raises(CocgeError, match="no column 'part'"):
        train(folder / "labels.csv", tmp_path / "run", config.updated(columns="verb,thing,part"))
    (tmp_path / "bad.csv").write_text((folder / "labels.csv").read_text().replace("cut a box,cut,box", "a,b,c,d"))
    with pytest.raises(CocgeError, match="line 3: 4 cells"):
        train(tmp_path / "bad.csv", tmp_path / "run", config)
