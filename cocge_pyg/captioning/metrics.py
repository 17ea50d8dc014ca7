"""Caption metrics. CIDEr-D is ours; the others come from pycocoevalcap, the COCO challenge's tools."""

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from cocge_pyg.captioning.cider import CiderD
from cocge_pyg.captioning.data import CaptionSplit
from cocge_pyg.captioning.tokens import Vocabulary, Words
from cocge_pyg.errors import CocgeError, reason

Texts = Mapping[int, list[str]]


def check_tools(*, meteor: bool = False, spice: bool = False) -> None:
    """Say what is missing before any work is done."""
    if find_spec("pycocoevalcap") is None:
        raise CocgeError("Caption metrics need pycocoevalcap. Run pip install 'cocge_pyg[captioning]'.")
    if (meteor or spice) and not shutil.which("java"):
        raise CocgeError("METEOR and SPICE need Java. Install it, or leave out --meteor and --spice.")
    if spice and not any(Path(_tool("spice").__file__).parent.glob("lib/stanford-corenlp-*-models.jar")):
        raise CocgeError(
            "SPICE needs Stanford CoreNLP, and Java 14 or older. "
            "Download it with python -m pycocoevalcap.spice.get_stanford_models, or leave out --spice."
        )


def caption_metrics(
    captions: Sequence[Words], split: CaptionSplit, *, meteor: bool = False, spice: bool = False
) -> dict[str, float]:
    """One caption for each of the split's images, against all its references."""
    check_tools(meteor=meteor, spice=spice)
    references = {row: [*map(" ".join, texts)] for row, texts in enumerate(split.captions)}
    given = {row: [" ".join(caption)] for row, caption in enumerate(captions)}
    words = Vocabulary(()).with_words_of([*split.all_captions, *captions])
    cider = CiderD(words.encode(split.all_captions), split.counts)(words.encode(captions), torch.arange(len(split)))
    figures = {
        "bleu4": float(_tool("bleu").Bleu(4).compute_score(references, given, verbose=0)[0][3]),
        "rouge_l": float(_tool("rouge").Rouge().compute_score(references, given)[0]),
        "cider": float(cider.mean()),
    }
    try:
        figures |= {"meteor": _meteor(references, given)} if meteor else {}
        figures |= _spice(references, given) if spice else {}
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise CocgeError(
            f"A Java tool failed ({reason(error)}). SPICE needs Java 14 or older. Leave out --meteor or --spice."
        ) from error
    return figures | {"distinct": len(set(captions)), "length": fmean(map(len, captions))}


def _tool(name: str) -> Any:
    return import_module(f"pycocoevalcap.{name}.{name}")


def _meteor(references: Texts, given: Texts) -> float:
    tool = _tool("meteor").Meteor()
    try:
        return float(tool.compute_score(references, given)[0])
    finally:
        if tool.lock.locked():  # After a failure, its destructor would wait for this lock for ever.
            tool.lock.release()


@contextmanager
def _output_as_log() -> Iterator[None]:
    """Send what a child process prints to standard error, since standard output holds only results."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _spice(references: Texts, given: Texts) -> dict[str, float]:
    with _output_as_log():
        total, by_image = _tool("spice").Spice().compute_score(references, given)
    figures = {"spice": float(total)}
    for kind in "Color", "Attribute", "Cardinality", "Object", "Relation", "Size":
        # An image whose references have nothing of a kind has no score for it.
        if scores := [image[kind]["f"] for image in by_image if not math.isnan(image[kind]["f"])]:
            figures[f"spice_{kind.lower()}"] = fmean(scores)
    return figures
