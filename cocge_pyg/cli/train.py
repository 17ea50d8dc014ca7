"""Train a model, and keep the epoch with the best validation AUC."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cocge_pyg.cli.output import show, show_figures, wants_progress
from cocge_pyg.errors import CocgeError

if TYPE_CHECKING:
    from cocge_pyg.config import Config

_FLAGS = (
    "preset",
    "columns",
    "refit",
    "model",
    "world",
    "backbone",
    "features",
    "words",
    "epochs",
    "patience",
    "seed",
    "finetune",
    "device",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add_run_arguments(parser)
    parser.add_argument("--refit", action="store_true", default=None, help="then train again on all images, to deploy")
    parser.add_argument("--model", help="cocge (default), compcos, cge, symnet, tmn, aop, le-plus, kg-sp, ...")
    parser.add_argument("--world", choices=["open", "closed"], help="any pair may occur (default), or the listed ones")
    parser.add_argument("--backbone", help="a hub name, a timm name, torchvision/NAME or a folder")
    parser.add_argument("--features", metavar="FILE", help="a *_featurers.t7 file, in place of images and backbone")
    parser.add_argument("--patience", type=int, metavar="N", help="stop after N epochs without a better one")
    parser.add_argument("--finetune", action="store_true", default=None, help="train the backbone too")


def add_data_arguments(parser: argparse.ArgumentParser, *, words: bool = True) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        type=Path,
        help="a CSV file, a folder of state_object or state/object folders, or a benchmark",
    )
    parser.add_argument("--columns", metavar="IMAGE,STATE,OBJECT", help="your names for the columns")
    parser.add_argument(
        "--preset", help="own-data (default for own labels), or the paper's: ut-zappos, mit-states, cgqa"
    )
    if words:
        parser.add_argument("--words", action="append", help="word vectors or a text encoder; repeat it to concatenate")
    parser.add_argument("--config", type=Path, metavar="FILE", help="a YAML or JSON file of settings")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="any setting; repeatable")


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="the run folder to write")
    parser.add_argument("--epochs", type=int, metavar="N", help="the most epochs to train")
    parser.add_argument("--seed", type=int, metavar="N", help="the same seed gives the same result (default: 0)")
    parser.add_argument("--device", help="auto (default), cpu, cuda or cuda:N")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--resume", action="store_true", help="go on with the run in RUN, with its settings")
    start.add_argument("--overwrite", action="store_true", help="replace the run in RUN")


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.training import train

    config = config_from(args)
    result = train(args.data, args.out, config, resume=args.resume, overwrite=args.overwrite, progress=wants_progress())
    show_figures(f"{config.model}, epoch {result.best['epoch']}: val split, {config.world} world", result.best)
    show(f"Next: cocge report {args.out}, or cocge predict {args.out} IMAGES")


def config_from(args: argparse.Namespace) -> "Config":
    """Flags replace ``--set``, which replaces the file, which replaces the preset or the resumed run's settings."""
    from cocge_pyg.config import Config, parse_assignments, read_settings
    from cocge_pyg.runs import RunFolder
    from cocge_pyg.training import default_preset

    from_file = read_settings(args.config) if getattr(args, "config", None) else {}
    given: dict[str, Any] = parse_assignments(getattr(args, "set", []))
    given |= {name: value for name in _FLAGS if (value := getattr(args, name, None)) is not None}
    settings = {name: value for name, (value, _) in from_file.items()} | given

    for name, (value, line) in from_file.items():  # One at a time, so that an error can name its line.
        try:
            Config.create(**{"model": settings.get("model", "cocge") if name != "model" else value, name: value})
        except CocgeError as error:
            if name != "model" and str(error).startswith("Unknown model"):
                continue
            raise CocgeError(f"{args.config}, line {line}: {error}") from error

    if getattr(args, "resume", False) and RunFolder(args.out).description.exists():
        stored = RunFolder(args.out).config()
        if settings.get("preset", stored.preset) == stored.preset:
            return stored.updated(**settings)
    return Config.create(**{"preset": default_preset(args.data) if "data" in args else None, **settings})
