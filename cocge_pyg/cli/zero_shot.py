"""Evaluate a SigLIP or a CLIP on labelled images, with no training."""

import argparse

from cocge_pyg.cli import flags
from cocge_pyg.cli.evaluate import show_evaluation
from cocge_pyg.cli.output import wants_progress
from cocge_pyg.cli.train import add_data_arguments, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser, words=False)
    parser.add_argument("--backbone", required=True, help="such as google/siglip-base-patch16-224, or a folder")
    parser.add_argument("--prompt", help='default: "a photo of {state} {object}."')
    flags.add_split(parser)
    flags.add(parser, "world", "device", "seed")
    flags.add_figures(parser)


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.evaluation.zero_shot import DEFAULT_PROMPT, evaluate_zero_shot

    config, prompt = config_from(args), args.prompt or DEFAULT_PROMPT
    result = evaluate_zero_shot(
        args.data, config, split=args.split, topk=args.topk, prompt=prompt, progress=wants_progress()
    )
    show_evaluation(result, as_json=args.json)
