"""Evaluate a SigLIP or a CLIP on labelled images, with no training."""

import argparse

from cocge_pyg.cli.output import show_figures, wants_progress
from cocge_pyg.cli.train import add_data_arguments, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser, words=False)
    parser.add_argument("--backbone", required=True, help="such as google/siglip-base-patch16-224, or a folder")
    parser.add_argument("--prompt", help='default: "a photo of {state} {object}."')
    parser.add_argument("--split", choices=["train", "val", "test"], default="test")
    parser.add_argument("--world", choices=["open", "closed"], help="any pair may occur (default), or the listed ones")
    parser.add_argument("--device", help="auto (default), cpu, cuda or cuda:N")
    parser.add_argument("--json", action="store_true", help="print only JSON")


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.zero_shot import DEFAULT_PROMPT, evaluate_zero_shot

    config, prompt = config_from(args), args.prompt or DEFAULT_PROMPT
    metrics = evaluate_zero_shot(args.data, config, split=args.split, prompt=prompt, progress=wants_progress())
    show_figures(f"{config.backbone}: {args.split} split, {config.world} world", metrics.to_dict(), as_json=args.json)
