import errno
import os
from pathlib import Path

import pytest
import safetensors.torch
import torch

from cocge_pyg import Checkpoint, CocgeError
from cocge_pyg.models import CoCGE
from cocge_pyg.utils.storage import FileInUseError, read_json, unpack, write_atomically


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "a Git LFS pointer.*git lfs pull"),
        (b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>", "a web page.*direct link"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF\0", "a photo, not a cocge test file"),
        (b'{"format": "cocge te', "damaged"),
    ],
)
def test_a_file_of_another_kind_is_called_what_it_is(content, message, tmp_path):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(CocgeError, match=message):
        unpack(content, source=tmp_path / "a", kind="cocge test", version=1)
    with pytest.raises(CocgeError, match=message):
        read_json(tmp_path / "a", kind="cocge test", version=1)


def test_another_programs_weights_are_not_called_damaged():
    with pytest.raises(CocgeError, match="another program's tensors"):
        unpack(safetensors.torch.save({"a": torch.ones(1)}), source=Path("a"), kind="cocge test", version=1)


@pytest.mark.parametrize(
    ("call", "number", "kind", "cure"),
    [
        ("fsync", errno.ENOSPC, CocgeError, "Free some space"),
        ("fsync", errno.EROFS, CocgeError, "that you may write to"),
        ("replace", errno.EACCES, FileInUseError, "Close the program"),
    ],
)
def test_a_failed_write_names_its_own_cure_and_keeps_the_file(call, number, kind, cure, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    write_atomically(tmp_path / "log.csv", b"old")
    monkeypatch.setattr(os, call, fail)
    with pytest.raises(kind, match=cure):
        write_atomically(tmp_path / "log.csv", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_bug_in_a_users_model_is_not_blamed_on_the_file(finished, monkeypatch):
    monkeypatch.setattr(CoCGE, "set_knowledge", lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="outside cocge_pyg"):
        Checkpoint.load(finished.folder)


def test_tensors_that_do_not_fit_are_blamed_on_the_file(finished, tmp_path):
    checkpoint = Checkpoint.load(finished.folder)
    checkpoint.feature_dim += 1
    checkpoint.save(tmp_path / "model.safetensors")
    with pytest.raises(CocgeError, match="do not fit together"):
        Checkpoint.load(tmp_path)
