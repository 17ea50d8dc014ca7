"""Arguments that several commands share, so that each means the same everywhere."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cocge_pyg.errors import CocgeError

_DESTINATIONS = {"images": "image_folder"}  # Several commands have a positional argument called images.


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


def add_images(parser: ArgumentParser) -> None:
    parser.add_argument("images", metavar="IMAGES", type=Path, nargs="+", help="files, or folders to search")


def add_label_reading(parser: ArgumentParser) -> None:
    """The values are ``args.image_folder`` and ``args.skip_bad_rows``; both are ``None`` unless they are given."""
    parser.add_argument(
        "--images",
        dest="image_folder",
        metavar="FOLDER",
        help="find the table's images in this folder, by name or stem",
    )
    parser.add_argument(
        "--skip-bad-rows", action="store_true", default=None, help="leave out rows that cannot be used, and list them"
    )


def add_label_form(parser: ArgumentParser) -> None:
    parser.add_argument("--factors", metavar="A,B,...", help="the columns of two or more labels")
    parser.add_argument("--partial", action="store_true", default=None, help="an empty cell is an unknown label")
    add_separator(parser)


def add_separator(parser: ArgumentParser) -> None:
    parser.add_argument("--separator", metavar="TEXT", help="what joins several true names in one cell, such as '|'")


def add_split_from(parser: ArgumentParser) -> None:
    parser.add_argument("--split-from", metavar="RUN", help="keep the split of this earlier run")


def add_unseen_share(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--unseen-share",
        type=float,
        metavar="P",
        help="the share of images that you expect to show an unseen pair, between 0 and 1",
    )


def add_device(parser: ArgumentParser, default: str | None = "auto") -> None:
    """Where it is a setting, the default is ``None``, which leaves the choice to a file or a resumed run."""
    parser.add_argument("--device", default=default, help="auto (default), cpu, cuda or cuda:N")


def add_split(parser: ArgumentParser, default: str | None = "test") -> None:
    said = default or "test, or val if there is none"
    parser.add_argument("--split", choices=["train", "val", "test"], default=default, help=f"default: {said}")


def add_seed(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, metavar="N", help="the same seed gives the same result (default: 0)")


def add_world(parser: ArgumentParser, default: str = "open") -> None:
    meaning = f"whether any pair may occur, or only the listed ones (default: {default})"
    parser.add_argument("--world", choices=["open", "closed"], help=meaning)


def add_backbone(parser: ArgumentParser) -> None:
    parser.add_argument("--backbone", help="a hub name, a timm name, torchvision/NAME or a folder")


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
    add_seed(parser)
    add_device(parser, default=None)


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
