import pytest
from hypothesis import given
from hypothesis import strategies as st

from cocge_pyg import CocgeError
from cocge_pyg.data.text import read_text

WESTERN = ["red", "süß", "café", "€", "women’s", "–", "½", "°", "œuf", "å"]
OTHERS = ["靴", "красный", "ż", "कुत्ता"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@given(data=st.data())
def test_every_encoding_gives_the_text_that_was_written(encoding, data, tmp_path_factory):
    names = data.draw(st.lists(st.sampled_from(WESTERN + OTHERS * (encoding != "cp1252")), min_size=1, max_size=9))
    text, path = "".join(f"photo.jpg,{name},hat\n" for name in names), tmp_path_factory.getbasetemp() / "text"
    path.write_bytes(text.encode(encoding))
    assert read_text(path) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_after_megabytes(encoding, tmp_path, caplog):
    (tmp_path / "a").write_bytes(("1.jpg,red,hat\n" * 200_000 + "2.jpg,red,béret\n").encode(encoding))
    assert read_text(tmp_path / "a").endswith("béret\n")
    assert ("Windows-1252" in caplog.text) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"red hat\nblue\0 bag\n", "line 2: this is not text"),
        (b"\x89PNG\r\n\x1a\n\0", "is a photo, not the text"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (b"<!DOCTYPE html>\n<html>", "is a web page"),
    ],
)
def test_what_is_no_text_is_named(content, message, tmp_path):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(CocgeError, match=message):
        read_text(tmp_path / "a")
