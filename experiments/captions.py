"""Both captioners under the four objectives, on Flickr8k, with narrow models and short schedules."""

import argparse
import hashlib
import json
import sys
from pathlib import Path

import torch
from bootstrap import interval, resamples
from runner import argument_parser, kept_folder, run_script, write_table

from cocge_pyg.captioning import CaptionConfig, CaptionEvaluation, evaluate_captions, train_captioner
from cocge_pyg.scripting import code_fingerprint, parse_assignments

SMALL = CaptionConfig(
    image_size=168,
    grid=3,
    width=256,
    judge_width=256,
    judge_word_width=128,
    judge_epochs=30,
    mle_epochs=60,
    tune_epochs=10,
    samples=3,
    lr=2e-3,
    tune_lr=5e-4,
    decay_every=7,
    own_words_every=15,
)
ROWS = [
    ("fc", "mle", 0),
    ("fc", "mle+disc", 1),
    ("fc", "cider", 0),
    ("fc", "cider+disc", 1),
    ("fc", "cider+disc", 5),
    ("fc", "cider+disc", 10),
    ("attention", "mle", 0),
    ("attention", "mle+disc", 1),
    ("attention", "cider", 0),
    ("attention", "cider+disc", 1),
]
LOOK_ALIKES, RESAMPLES = 6, 1000
GAINS = ("second_accuracy", "second_accuracy_five")


def trained(data: Path, config: CaptionConfig, args: argparse.Namespace, start_from: Path | None) -> Path:
    key = hashlib.sha256(json.dumps([str(data.resolve()), config.to_dict()]).encode()).hexdigest()[:10]
    name = f"captions-{config.captioner}-{config.objective}-{key}"
    folder = kept_folder(name, code_fingerprint(config), "model.safetensors", args)
    if not (folder / "model.safetensors").exists():
        train_captioner(data, folder, config, start_from=start_from, resume=True, progress=sys.stderr.isatty())
    return folder


def look_alikes(plain: CaptionEvaluation, telling: CaptionEvaluation) -> list[dict[str, object]]:
    """The first hard pairs, whatever their captions: both images of each, under both objectives."""
    captions = {a.image: (a.caption, b.caption) for a, b in zip(plain.pairs, telling.pairs, strict=True)}
    pairs = dict.fromkeys(tuple(sorted([pair.image, pair.distractor])) for pair in plain.pairs if pair.hard)
    return [
        {"pair": number, "image": image.name, "cider": captions[image][0], "cider+disc": captions[image][1]}
        for number, pair in enumerate(list(pairs)[:LOOK_ALIKES], start=1)
        for image in pair
    ]


def gain(result: CaptionEvaluation, plain: CaptionEvaluation, figure: str) -> str:
    """In points, with the 95% interval of a paired bootstrap over the images."""
    gains = 100 * (torch.tensor(result.by_image[figure]) - torch.tensor(plain.by_image[figure]))
    samples = resamples([str(pair.image) for pair in result.pairs], RESAMPLES)
    return f"{gains.mean():+.2f} ({interval(torch.stack([gains[rows].mean() for rows in samples]))})"


def main() -> None:
    parser = argument_parser(__doc__, data="Karpathy's dataset_flickr8k.json, beside its images", several=False)
    parser.add_argument("--split", choices=["val", "test"], default="test", help="val, while you choose settings")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for all runs")
    args = parser.parse_args()
    base = SMALL.updated(**parse_assignments(args.set))
    runs: list[Path] = []
    results, table = {}, []
    for captioner, objective, weight in ROWS:
        config = base.updated(captioner=captioner, objective=objective, disc_weight=weight)
        runs.append(trained(args.data, config, args, runs[-1] if runs else None))
        result = evaluate_captions(runs[-1], split=args.split, pairs_from=runs[0], device=base.device)
        results[captioner, objective, weight] = result
        figures = {name: f"{value:.4g}" for name, value in result.figures.items()}
        for name in GAINS:
            is_rival = objective == "cider+disc"
            figures[f"{name}_gain"] = gain(result, results[captioner, "cider", 0], name) if is_rival else ""
        table.append({"captioner": captioner, "objective": objective, "lambda": str(weight or ""), **figures})
    human = {name: f"{value:.4g}" for name, value in result.references.items()}
    table.append(dict.fromkeys(table[0], "") | {"captioner": "references"} | human)
    changed = [f"`{name}={value}`" for name, value in base.to_dict().items() if value != getattr(CaptionConfig(), name)]
    name = "captions" if args.split == "test" else "captions_val"
    write_table(args.out / f"{name}.csv", table, caption=f"The {args.split} split, with {', '.join(changed)}.")
    examples = look_alikes(results["fc", "cider", 0], results["fc", "cider+disc", 1])
    write_table(args.out / f"{name}_examples.csv", examples, caption="Look-alike images, by the FC captioner.")


if __name__ == "__main__":
    run_script(main)
