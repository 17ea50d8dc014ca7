"""Train a model, and say how often it will be right."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cocge_pyg.cli import flags
from cocge_pyg.cli.compare import show_rows
from cocge_pyg.cli.figures import show_figures
from cocge_pyg.cli.output import one_line, show, wants_progress
from cocge_pyg.config.sections import SETTINGS
from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.choices import NOUNS

if TYPE_CHECKING:
    from cocge_pyg.config.settings import Config
    from cocge_pyg.evaluation.deployed import DeployedAccuracy
    from cocge_pyg.training.callbacks import EpochCallback

_FLAGS = ("preset", *(name for name, setting in SETTINGS.items() if setting.flag is not None))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add_run_arguments(parser)
    parser.add_argument("--seeds", type=int, nargs="+", metavar="N", help="train once for each, into RUN/seed-N")
    flags.add(parser, "unseen_share", "refit", "model", "world", "backbone", "patience", "finetune", "tune_blocks")


def add_data_arguments(parser: argparse.ArgumentParser, *, words: bool = True) -> None:
    flags.add_labels(parser)
    flags.add(parser, "split_from")
    parser.add_argument(
        "--preset",
        help="best (default for own labels), fast, accurate, none, or the paper's: ut-zappos, mit-states, cgqa",
    )
    if words:
        flags.add(parser, "words", "features", "vocabulary")
    flags.add_settings(parser)
    flags.add_import(parser)


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_training(parser)
    flags.add(parser, "epochs")


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.evaluation.comparison import seed_folders

    code = "".join(f" --import {source}" for source in args.imports)
    if args.seeds:
        _train_seeds(args)
        show(f"Next: cocge compare {args.out}{code}")
        return
    if seed_folders(args.out):
        raise CocgeError(f"{args.out} holds a run for each seed. Add --seeds, or choose another --out.")
    is_measured = _train(args, config_from(args), args.out)
    show(f"Next: {f'cocge report {args.out}{code}, or ' if is_measured else ''}cocge predict {args.out} FILES{code}")


def _train(args: argparse.Namespace, config: "Config", out: Path, *callbacks: "EpochCallback") -> dict[str, Any]:
    from cocge_pyg.training.run import train

    start = {"resume": args.resume, "overwrite": args.overwrite}
    result = train(args.data, out, config, **start, progress=wants_progress(), callbacks=callbacks)
    if not result.history:
        show(
            f"The model had no labels, so its accuracy is unknown. Measure it with cocge evaluate {out} --labels TABLE."
        )
        if args.seeds:
            raise CocgeError("Without labels, every seed gives this same model. Leave out --seeds.")
        return {}
    show_figures(f"{config.model}, epoch {result.best['epoch']}: val split, {config.world} world", result.best)
    if result.accuracy:
        _show_accuracy(result.accuracy)
    return result.best


def _show_accuracy(found: "DeployedAccuracy") -> None:
    from cocge_pyg.evaluation.deployed import CROSS_VALIDATION, other_mix

    pair, parts = found.pair, zip(found.factors, (found.state, found.object, *found.further), strict=True)
    names = ", ".join(f"{one_line(factor)} {part.percent:.0f}%" for factor, part in parts)
    noun = NOUNS[found.input]
    method = {
        CROSS_VALIDATION: f"by cross-validation on {pair.samples:,} of your {noun}",
        "test": f"on the {pair.samples:,} test {noun}",
        "val": f"on the {pair.samples:,} validation {noun}, which also chose the epoch",
    }[found.measured_on]
    show(
        f"\nThe model gets {'all' if found.further else 'both'} names right for {pair.percent:.0f}% of {noun} that it "
        f"has not seen (95% interval: {pair.low:.0f} to {pair.high:.0f}).\nEach name alone: {names}. "
        f"This was measured {method}."
    )
    if remark := other_mix(found):
        show(remark)


def _train_seeds(args: argparse.Namespace) -> None:
    from cocge_pyg.evaluation.comparison import FIGURES, Row, seed_folder, seed_folders
    from cocge_pyg.store.folder import RunFolder
    from cocge_pyg.utils.distributed import join_team

    if args.seed is not None:
        raise CocgeError("--seed and --seeds exclude each other. Give one of them.")
    if RunFolder(args.out).description.exists():
        raise CocgeError(f"{args.out} holds a single run. Choose another --out for --seeds.")
    folders, started = {seed: seed_folder(args.out, seed) for seed in args.seeds}, seed_folders(args.out)
    configs = []
    for seed, folder in folders.items():  # A folder that is taken must show now, and not after the first seeds.
        RunFolder(folder).check_start(resume=args.resume, overwrite=args.overwrite)
        # On resuming, a seed that has not started takes the settings of one that has.
        like = folder if folder in started or not started else started[0]
        configs.append(config_from(argparse.Namespace(**vars(args) | {"out": like, "seed": seed})))
    outdated = [folder for folder in started if args.overwrite and folder != folders[configs[0].seed]]

    def remove_outdated(_: object) -> None:
        """Only once the new series has an epoch, so that a mistake in the command loses nothing."""
        while outdated:
            RunFolder(outdated.pop()).remove()

    with join_team(configs[0].device):
        kept = []
        for config in configs:
            show(f"Seed {config.seed}, in {folders[config.seed]}:")
            kept.append(_train(args, config, folders[config.seed], remove_outdated))
    values = {figure: [best[figure] for best in kept] for figure in FIGURES}
    first = configs[0]
    show("")
    show_rows(
        [Row(name=first.model, world=first.world, runs=[*folders.values()], seeds=[*folders], values=values)], "val"
    )


def config_from(args: argparse.Namespace) -> "Config":
    """Flags replace ``--set``, which replaces the file, which replaces the preset or the resumed run's settings."""
    from cocge_pyg.config.settings import Config
    from cocge_pyg.store.folder import RunFolder
    from cocge_pyg.training.run import default_preset

    resumed = getattr(args, "resume", False) and RunFolder(args.out).description.exists()
    stored = RunFolder(args.out).config() if resumed else None

    def build(settings: dict[str, Any]) -> Config:
        if stored and ("preset" not in settings or Config.create(settings["preset"]).preset == stored.preset):
            return stored.updated(**settings)
        return Config.create(**{"preset": ("data" in args and default_preset(args.data)) or "none", **settings})

    def check(name: str, value: Any, others: dict[str, Any]) -> None:
        deciding = {"preset", "model", "columns", "factors"}
        context = {} if name in deciding else {key: others[key] for key in others.keys() & deciding}
        try:
            build(context)
        except CocgeError:  # Not this line's fault.
            return
        build(context | {name: value})

    return build(flags.given_settings(args, _FLAGS, check))
