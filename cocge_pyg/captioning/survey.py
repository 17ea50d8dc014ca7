"""The human task: a rater sees one caption and two images, and picks one."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from pathlib import Path

import jinja2

from cocge_pyg.captioning.evaluation import PairTask
from cocge_pyg.data.images import thumbnail
from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.storage import fingerprint, read_json, write_atomically, write_json

_KEY_KIND, _ANSWERS_KIND, _VERSION = "cocge survey key", "cocge survey answers", 1
_PAGE, _KEY = "survey.html", "key.json"
_PICTURE_SIDE = 384


@dataclass(frozen=True)
class SurveyScore:
    """In percent. ``at_least[k]`` is the share of pairs that k raters or more got right; ``chance[k]`` a guess's."""

    raters: int
    pairs: int
    accuracy: float
    at_least: dict[int, float]
    chance: dict[int, float]


def write_survey(
    run: str | Path,
    out: str | Path,
    *,
    split: str = "test",
    pairs: int = 300,
    hard: bool = False,
    images: str | Path | None = None,
    pairs_from: str | Path | None = None,
    device: str = "auto",
    progress: bool = False,
) -> Path:
    """Write the page for the raters into the folder ``out``, and beside it the key, which is not for them.

    Args:
        pairs: How many to draw. The same split and pairs give the same draw for every run.
        hard: Draw from the hard pairs alone.
        pairs_from: The run that decides the pairs of images. Give the same one for all the runs that you compare.
        images: Where the run's images are now, if they have moved.
        device: ``auto``, ``cpu``, ``cuda`` or a card such as ``cuda:1``.
        progress: Whether to show a progress bar.
    """
    page, key = Path(out) / _PAGE, Path(out) / _KEY
    if key.exists():
        raise CocgeError(f"{out} holds a survey, whose answers need its key. Choose another --out.")
    if page.exists() and _ANSWERS_KIND.encode() not in page.read_bytes():
        raise CocgeError(f"{page} exists, and is no survey. Move it, or choose another --out.")
    if pairs < 1:
        raise CocgeError(f"pairs is {pairs}. Give 1 or more.")
    task = PairTask(run, split, images, pairs_from, None, device, progress)
    pool, rng = [pair for pair in task.pairs() if pair.hard or not hard], random.Random(0)
    drawn = rng.sample(pool, min(pairs, len(pool)))
    sides = rng.sample([index % 2 for index in range(len(drawn))], len(drawn))
    questions = [
        {
            "caption": pair.caption,
            "images": [thumbnail(path, _PICTURE_SIDE) for path in (pair.image, pair.distractor)[:: 1 - 2 * side]],
        }
        for pair, side in zip(drawn, sides, strict=True)
    ]
    name = fingerprint({}, questions)
    templates = jinja2.Environment(loader=jinja2.PackageLoader("cocge_pyg.captioning", "."), autoescape=True)
    header = {"format": _ANSWERS_KIND, "version": _VERSION, "survey": name}
    page.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(page, templates.get_template(_PAGE).render(header=header, questions=questions).encode())
    asked = [{"image": str(p.image), "distractor": str(p.distractor), "caption": p.caption} for p in drawn]
    record = {"survey": name, "run": str(run), "split": split, "right": sides, "questions": asked}
    # Last, so that a failed attempt does not count as a survey.
    write_json(key, record, kind=_KEY_KIND, version=_VERSION)
    return page


def score_survey(survey: str | Path, answers: str | Path | Sequence[str | Path]) -> SurveyScore:
    """Score the files that the raters saved, one each, against the key in the folder ``survey``."""
    key_path = Path(survey) / _KEY
    if not key_path.is_file():
        raise CocgeError(f"{key_path} is missing. Give the folder that cocge caption survey wrote.")
    key = read_json(key_path, kind=_KEY_KIND, version=_VERSION)
    if not isinstance(right := key.get("right"), list) or not right:
        raise CocgeError(f"{key_path}: it lacks the right answers. Restore it from a copy.")
    if not answers:
        raise CocgeError("There are no answers. Give the files that the raters saved.")
    raters: dict[str, Path] = {}
    hits = [0] * len(right)
    for path in map(Path, [answers] if isinstance(answers, str | Path) else answers):
        record = read_json(path, kind=_ANSWERS_KIND, version=_VERSION)
        choices = record.get("choices")
        if record.get("survey") != key.get("survey"):
            raise CocgeError(f"{path} answers another survey than {survey}. Leave it out.")
        if not isinstance(choices, list) or len(choices) != len(right) or any(side not in (0, 1) for side in choices):
            raise CocgeError(f"{path} does not answer all {len(right)} pairs. Ask the rater to finish and save again.")
        if (rater := str(record.get("rater"))) in raters:
            raise CocgeError(f"{path} and {raters[rater]} are from the same rater. Leave one out.")
        raters[rater] = path
        hits = [count + (side == wanted) for count, side, wanted in zip(hits, choices, right, strict=True)]
    count = len(raters)
    majorities = range(count // 2 + 1, count + 1)
    return SurveyScore(
        raters=count,
        pairs=len(right),
        accuracy=100 * sum(hits) / (count * len(right)),
        at_least={k: 100 * sum(hit >= k for hit in hits) / len(right) for k in majorities},
        chance={k: 100 * sum(comb(count, n) for n in range(k, count + 1)) / 2**count for k in majorities},
    )
