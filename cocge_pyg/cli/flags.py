"""Arguments that several commands share, so that each means the same everywhere."""

import re
from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from cocge_pyg.config.sections import SECTIONS, SETTINGS, annotations
from cocge_pyg.errors import CocgeError

_DESTINATIONS = {"images": "image_folder"}  # Several commands have a positional argument called images.


def add(parser: ArgumentParser, *names: str) -> None:
    """The flags of these settings. A value is ``None`` unless it is given."""
    for name in names:
        setting, (hint, *_) = SETTINGS[name], (annotations(s)[name] for s in SECTIONS if name in s.model_fields)
        kinds = set(_parts(hint))
        options: dict[str, Any] = {"metavar": setting.flag, "type": next(iter(kinds & {int, float}), str)}
        if bool in kinds:
            options = {"action": BooleanOptionalAction if NoneType in kinds else "store_true"}
        elif get_origin(hint) is Literal:
            options = {"choices": get_args(hint)}
        elif name == "words":
            options["action"] = "append"
        text = re.sub(r"\]\(.*?\)|[\[`]", "", setting.meaning).partition(". ")[0].rstrip(".")
        flag, destination = f"--{name.replace('_', '-')}", _DESTINATIONS.get(name, name)
        parser.add_argument(flag, dest=destination, default=None, help=text[0].lower() + text[1:], **options)


def _parts(hint: Any) -> Iterator[Any]:
    yield hint
    for argument in get_args(hint):
        yield from _parts(argument)


def add_run(parser: ArgumentParser, *, imports: bool = True) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a folder that training wrote")
    if imports:
        add_import(parser)


def add_import(parser: ArgumentParser) -> None:
    """``main`` imports them before the command runs."""
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="CODE",
        help="a .py file or a module that registers a model or an encoder of your own; repeatable",
    )


class _OneOrList(Action):
    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, flag: str | None = None) -> None:
        setattr(namespace, self.dest, values[0] if len(values) == 1 else values)


def add_labels(parser: ArgumentParser) -> None:
    text = "a table (CSV, JSON Lines, Parquet, xlsx), label folders or a benchmark; then any tables that correct it"
    parser.add_argument("data", metavar="DATA", type=Path, nargs="+", action=_OneOrList, help=text)
    add(parser, "columns", "input", "factors", "partial", "separator", "layout", "images", "skip_bad_rows")


def add_images(parser: ArgumentParser) -> None:
    parser.add_argument("images", metavar="IMAGES", type=Path, nargs="+", help="files, or folders to search")


def add_device(parser: ArgumentParser) -> None:
    """For a command that has no settings."""
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")


def add_split(parser: ArgumentParser, default: str | None = "test") -> None:
    said = default or "test, or val if there is none"
    parser.add_argument("--split", choices=["train", "val", "test"], default=default, help=f"default: {said}")


def add_formats(parser: ArgumentParser, *, csv: bool = False, latex: bool = False) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print only JSON")
    if csv:
        form.add_argument("--csv", action="store_true", help="print only CSV")
    if latex:
        form.add_argument("--latex", action="store_true", help="print only a LaTeX table")


def add_figures(parser: ArgumentParser) -> None:
    parser.add_argument("--topk", type=int, default=1, metavar="K", help="right means among the K best (default: 1)")
    add_formats(parser)


def add_locations(parser: ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="where the data set is now, if it has moved")
    parser.add_argument("--features", type=Path, metavar="FILE", help="where the feature file is now")


def add_training(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="the run folder to write")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--resume", action="store_true", help="go on with the run in RUN, with its settings")
    start.add_argument("--overwrite", action="store_true", help="replace the run in RUN")
    add(parser, "seed", "device")


def add_settings(parser: ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="a YAML or JSON file of settings")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="any setting; repeatable")


def given_settings(
    args: Namespace, flags: Sequence[str], check: Callable[[str, Any, dict[str, Any]], object]
) -> dict[str, Any]:
    """``flags`` replace ``--set``, which replaces the file.

    ``check`` gets each of the file's settings with all the others, so that an error can name its line.
    """
    from cocge_pyg.config.text import parse_assignments, read_settings

    from_file = read_settings(args.config) if args.config else {}
    settings = {name: value for name, (value, _) in from_file.items()} | parse_assignments(args.set)
    settings |= {
        name: value for name in flags if (value := getattr(args, _DESTINATIONS.get(name, name), None)) is not None
    }
    for name, (value, line) in from_file.items():
        try:
            check(name, value, settings)
        except CocgeError as error:
            raise CocgeError(f"{args.config}, line {line}: {error}") from error
    return settings
