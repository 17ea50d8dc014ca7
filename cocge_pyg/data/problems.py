"""What is wrong with data, told once for each cause."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cocge_pyg.data.images import image_problems
from cocge_pyg.errors import CocgeError

logger = logging.getLogger(__name__)

_EXAMPLES = 3
_CAUSES_IN_AN_ERROR = 3


@dataclass(frozen=True)
class Problem:
    """One fault at one place.

    Attributes:
        cause: What follows a count when the fault recurs, such as "rows lack a value".
        skippable: Whether leaving out its row mends it.
        image: The image that must then go too, because another row names it.
        is_harmless: Whether what it leaves out is plainly no labels, so that it only needs to be named.
    """

    where: str
    finding: str
    cure: str
    cause: str = "problems"
    skippable: bool = True
    image: str | None = None
    is_harmless: bool = False

    def __str__(self) -> str:
        return f"{self.where}: {self.finding}. {self.cure}".rstrip()


def summarise(problems: Iterable[Problem], *, cures: bool = True) -> list[str]:
    """One line for each cause, with a count and examples."""
    alike: dict[tuple[str, str], list[Problem]] = defaultdict(list)
    for problem in problems:
        alike[problem.cause, problem.cure].append(problem)
    return [f"{_examples(found)}. {cure * cures}".rstrip() for (_, cure), found in alike.items()]


def _examples(problems: Sequence[Problem]) -> str:
    first, *others = problems[:_EXAMPLES]
    same_file = first.where.rpartition(", ")[0] + ", "
    shown = [f"{first.where}: {first.finding}"]
    shown += [f"{other.where.removeprefix(same_file)}: {other.finding}" for other in others]
    if not others:
        return shown[0]
    if more := len(problems) - len(shown):
        shown.append(f"and {more:,} more")
    return f"{len(problems):,} {first.cause}. {'; '.join(shown)}"


def refuse(problems: Sequence[Problem]) -> None:
    """Raise one error for all of them, if there are any."""
    warn(describe_left_out(problem for problem in problems if problem.is_harmless))
    if not (problems := [problem for problem in problems if not problem.is_harmless]):
        return
    lines = summarise(problems)
    if (more := len(lines) - _CAUSES_IN_AN_ERROR) > 0:
        lines[_CAUSES_IN_AN_ERROR:] = [f"Other kinds of problem: {more}."]
    if all(problem.skippable for problem in problems):
        lines.append("--skip-bad-rows leaves such rows out.")
    raise CocgeError(" ".join(lines))


def describe_left_out(problems: Iterable[Problem]) -> list[str]:
    return [f"Left out: {line}" for line in summarise(problems, cures=False)]


def warn(lines: Iterable[str]) -> None:
    for line in lines:
        logger.warning("%s", line)


def unreadable_images(images: Sequence[str], paths: Sequence[Path]) -> list[Problem]:
    """Decode the files ``paths`` of the ``images``."""
    messages, problems = image_problems(paths), []
    for image, path in zip(images, paths, strict=True):
        if path in messages:
            # The decoder's own words are in brackets, and may hold a full stop.
            finding, *cure = re.split(r"\. (?![^(]*\))", messages[path].removeprefix(f"{path}: "), maxsplit=1)
            problems.append(Problem(str(path), finding, "".join(cure), "images cannot be read", image=image))
    return problems
