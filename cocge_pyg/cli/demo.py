"""Draw coloured shapes, train on some pairs of colour and shape, and recognise the others. Needs no network."""

import argparse

from cocge_pyg.cli import flags
from cocge_pyg.cli.evaluate import show_evaluation
from cocge_pyg.cli.output import show, wants_progress
from cocge_pyg.cli.train import add_run_arguments, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    flags.add_settings(parser)
    flags.add_import(parser)
    parser.set_defaults(preset="demo")


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.training.demo import run_demo

    result = run_demo(
        args.out, config_from(args), resume=args.resume, overwrite=args.overwrite, progress=wants_progress()
    )
    show_evaluation(result.evaluation)
    show("\nPairs that training never showed, and the answers for their test images:")
    for pair, answers in result.unseen_answers.items():
        counts = ", ".join(f"{count} x {' '.join(answer)}" for answer, count in answers.most_common())
        show(f"  {' '.join(pair):<18}{counts}")
    show(f"\nThe images are in {args.out / 'data' / 'images'}.")
