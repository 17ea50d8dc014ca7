"""Write a run as one ONNX model, from pixels to answers, to serve it without PyTorch."""

import argparse
from pathlib import Path

from cocge_pyg.cli import flags
from cocge_pyg.cli.output import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="where model.onnx and model.json go")
    parser.add_argument("--topk", type=int, default=5, metavar="K", help="pairs to give for each image (default: 5)")
    flags.add(parser, "unseen_share")


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.inference.export import export_onnx
    from cocge_pyg.inference.predictor import Predictor

    predictor = Predictor.load(args.run, device="cpu", unseen_share=args.unseen_share)
    path = export_onnx(predictor, args.out, topk=args.topk)
    show(f"Wrote {path} ({path.stat().st_size / 1e6:,.1f} MB) and {path.with_suffix('.json')}")
