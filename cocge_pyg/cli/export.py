"""Write a run as one ONNX model, from pixels to answers, to serve it without PyTorch."""

import argparse
from pathlib import Path

from cocge_pyg.cli import flags
from cocge_pyg.cli.output import show
from cocge_pyg.cli.predict import add_predictor_arguments, load_predictor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_predictor_arguments(parser, device=False)
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="for the model and its script")
    parser.add_argument("--topk", type=int, default=5, metavar="K", help="pairs to give for each image (default: 5)")
    flags.add(parser, "unseen_share")


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.inference.export import export_onnx

    path = export_onnx(load_predictor(args), args.out, topk=args.topk)
    show(f"Wrote {path} ({path.stat().st_size / 1e6:,.1f} MB) and {path.with_suffix('.json')}")
    show(f"Next: python {path.with_name('serve_onnx.py')} PHOTO")
