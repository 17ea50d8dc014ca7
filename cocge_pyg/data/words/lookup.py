"""From the names of states and objects to their vectors."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.data.text import clean_name
from cocge_pyg.data.words.text_encoders import TextEncoder
from cocge_pyg.data.words.vector_files import Table, read_vectors
from cocge_pyg.errors import CocgeError

logger = logging.getLogger(__name__)

Vectors = Mapping[str, Tensor]

DEFAULT_TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

# A kind of vectors stands for a file in the data folder, under its own name or the one that it is published under.
_KINDS = {
    "words": ("words.txt",),
    "word2vec": ("word2vec.*", "GoogleNews-vectors-negative300.bin*"),
    "fasttext": ("fasttext.*", "cc.en.300.*", "crawl-300d-2M*.vec"),
    "numberbatch": ("numberbatch*.txt*",),
    "glove": ("glove.txt*", "glove.6B.300d.txt*", "glove.*.300d.txt*", "glove.*.txt*"),
}
_FILE_SUFFIXES = (".txt", ".vec", ".bin", ".gz")
# word2vec's Google News vocabulary leaves these out.
_FUNCTION_WORDS = {"a", "and", "of", "to"}


def word_vectors(
    names: Sequence[str], sources: Sequence[str | Path], *, aliases: Mapping[str, str] | None = None
) -> Tensor:
    """``[N, F]``: each name's vectors from all sources, concatenated.

    Args:
        sources: Files of word vectors, or text encoders by hub name or folder.
        aliases: Plain words for names that a source lacks, such as ``{"Faux.Fur": "fake fur"}``.
    """
    parts = []
    for source in sources:
        path = Path(source).expanduser()
        if path.is_file():
            parts.append(_from_file(path, names, aliases or {}))
        elif is_vector_file(source):
            raise CocgeError(f"{path}: there is no such file of word vectors. Say where it is with --words.")
        else:
            phrases = [plain_phrase(name, aliases or {}) for name in names]
            encoder = TextEncoder(str(path) if path.is_dir() else str(source))
            encoder.check_readable(phrases)
            # One at a time, so that a name's vector does not depend on the others.
            parts.append(torch.cat([encoder([phrase]) for phrase in phrases]))
    return torch.cat(parts, dim=1)


def is_vector_file(source: str | Path) -> bool:
    """Whether it is meant as a file, existing or not, and not as a text encoder."""
    path = Path(source).expanduser()
    return path.is_file() or path.suffix in _FILE_SUFFIXES or (path.is_absolute() and not path.is_dir())


def given_vectors(names: Sequence[str], vectors: Vectors) -> Tensor:
    """``[N, F]``, from the caller's own vector for each name."""
    if missing := sorted(set(names) - vectors.keys()):
        raise CocgeError(f"The given vectors have none for {', '.join(map(repr, missing))}. Add them.")
    rows = [torch.as_tensor(vectors[name]).detach().float().cpu() for name in names]
    for name, row in zip(names, rows, strict=True):
        if row.shape != (rows[0].numel(),) or not row.isfinite().all():
            raise CocgeError(f"The vector of {name!r} has the shape {tuple(row.shape)}. Give finite numbers, all [F].")
    return torch.stack(rows)


def codes(names: Sequence[str]) -> dict[str, Tensor]:
    """Vectors that tell names apart and say nothing else: orthogonal up to 256 names, and nearly so beyond."""
    noise = torch.randn(max(256, len(names)), 256, generator=torch.Generator().manual_seed(0))
    return dict(zip(names, 3 * F.normalize(torch.linalg.qr(noise).Q, dim=1), strict=False))


def locate_sources(sources: Sequence[str], folder: Path) -> list[str]:
    """Replace kinds such as ``word2vec`` by files in ``folder``. Without sources: its vectors, or a text encoder."""

    def find(kind: str) -> str | None:
        matches = (path for pattern in _KINDS[kind] for path in sorted(folder.glob(pattern)))
        return next((str(path) for path in matches if path.suffix in _FILE_SUFFIXES), None)

    if not sources:
        return [next(filter(None, map(find, _KINDS)), DEFAULT_TEXT_ENCODER)]
    located = []
    for source in sources:
        found = find(source) if source in _KINDS else source
        if found is None:
            raise CocgeError(
                f"{folder} has no {source} vectors. Put them there as {' or '.join(_KINDS[source])}, "
                "or give a file or a text encoder with --words."
            )
        located.append(found)
    return located


def split_words(name: str) -> list[str]:
    """``Faux.Fur``, ``traffic_light`` and ``lightBlue`` -> their words. A decimal point stays in its number."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", clean_name(name))
    return [word for word in re.split(r"[\s_/,&-]+|(?<!\d)\.|\.(?!\d)", spaced) if word]


def plain_phrase(name: str, aliases: Mapping[str, str]) -> str:
    return " ".join(split_words(aliases.get(name, name))) or name


def _spellings(text: str) -> list[str]:
    forms = [clean_name(text), *(glue.join(split_words(text)) for glue in "_- ")]
    return [
        spelling for form in forms for spelling in (form, form.lower(), form.capitalize(), form.title(), form.upper())
    ]


def _from_file(path: Path, names: Sequence[str], aliases: Mapping[str, str]) -> Tensor:
    phrases = [*names, *(aliases[name] for name in names if name in aliases)]
    wanted = {
        form for phrase in phrases for text in (phrase, *split_words(phrase)) for form in _spellings(text) if form
    }
    table = {word: vector for word, vector in read_vectors(path, wanted).items() if vector.any()}
    # An entry under the very name was made for it, so it comes before an alias.
    vectors = [table[name] if name in table else _phrase_vector(aliases.get(name, name), table) for name in names]
    if missing := sorted({name for name, vector in zip(names, vectors, strict=True) if vector is None}):
        raise CocgeError(
            f"{path} has no vector for {', '.join(map(repr, missing))}. Add them to the file, "
            "give plain words for them in the setting aliases, or use a text encoder with --words."
        )
    return torch.from_numpy(np.stack([vector for vector in vectors if vector is not None]))


def _phrase_vector(phrase: str, table: Table) -> np.ndarray | None:
    def look_up(text: str) -> np.ndarray | None:
        return next((table[form] for form in _spellings(text) if form in table), None)

    if (whole := look_up(phrase)) is not None:
        return whole
    # Capitals inside a label come from its notation, and word2vec would read them as proper names.
    found = [(word, table.get(word.lower(), look_up(word))) for word in split_words(phrase)]
    vectors = [vector for _, vector in found if vector is not None]
    if not vectors or any(vector is None and word.lower() not in _FUNCTION_WORDS for word, vector in found):
        return None
    mean: np.ndarray = np.mean(vectors, axis=0)
    return mean
