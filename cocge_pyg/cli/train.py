"""Train a model, and keep the epoch with the best validation AUC."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cocge_pyg.cli import flags
from cocge_pyg.cli.figures import show_figures
from cocge_pyg.cli.output import show, wants_progress
from cocge_pyg.errors import CocgeError

if TYPE_CHECKING:
    from cocge_pyg.config.settings import Config

_FLAGS = (
    "preset",
    "columns",
    "images",
    "skip_bad_rows",
    "split_from",
    "unseen_share",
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
    flags.add_unseen_share(parser)
    add_run_arguments(parser)
    parser.add_argument("--refit", action="store_true", default=None, help="then train again on all images, to deploy")
    parser.add_argument(
        "--model",
        help="cocge, cocge-plus (that of the preset best), compcos, cge, symnet, tmn, aop, le-plus, kg-sp, ...",
    )
    flags.add_world(parser)
    flags.add_backbone(parser)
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
    flags.add_label_reading(parser)
    flags.add_split_from(parser)
    parser.add_argument(
        "--preset", help="best (default for own labels), none, or the paper's: ut-zappos, mit-states, cgqa"
    )
    if words:
        parser.add_argument("--words", action="append", help="word vectors or a text encoder; repeat it to concatenate")
    flags.add_settings(parser)
    flags.add_import(parser)


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_training(parser)
    parser.add_argument("--epochs", type=int, metavar="N", help="the most epochs to train")


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.training.run import train

    config = config_from(args)
    result = train(args.data, args.out, config, resume=args.resume, overwrite=args.overwrite, progress=wants_progress())
    show_figures(f"{config.model}, epoch {result.best['epoch']}: val split, {config.world} world", result.best)
    code = "".join(f" --import {source}" for source in args.imports)
    show(f"Next: cocge report {args.out}{code}, or cocge predict {args.out} IMAGES{code}")


def config_from(args: argparse.Namespace) -> "Config":
    """Flags replace ``--set``, which replaces the file, which replaces the preset or the resumed run's settings."""
    from cocge_pyg.config.settings import Config
    from cocge_pyg.runs.folder import RunFolder
    from cocge_pyg.training.run import default_preset

    resumed = getattr(args, "resume", False) and RunFolder(args.out).description.exists()
    stored = RunFolder(args.out).config() if resumed else None

    def build(settings: dict[str, Any]) -> Config:
        if stored and ("preset" not in settings or Config.create(settings["preset"]).preset == stored.preset):
            return stored.updated(**settings)
        return Config.create(**{"preset": ("data" in args and default_preset(args.data)) or "none", **settings})

    def check(name: str, value: Any, others: dict[str, Any]) -> None:
        deciding = {"preset", "model"}
        context = {} if name in deciding else {key: others[key] for key in others.keys() & deciding}
        try:
            build(context)
        except CocgeError:  # Not this line's fault.
            return
        build(context | {name: value})

    return build(flags.given_settings(args, _FLAGS, check))
