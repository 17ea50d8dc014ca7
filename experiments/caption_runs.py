"""What the two captioning experiments share: runs that take over each other's stages, and paired gains."""

import argparse
import hashlib
import json
import sys
from pathlib import Path

import torch
from bootstrap import interval, resamples
from runner import add_choices, argument_parser, kept_folder

from cocge_pyg.captioning import CaptionConfig, CaptionEvaluation, evaluate_captions, train_captioner
from cocge_pyg.scripting import code_fingerprint, parse_assignments

# Spelt out, so that the experiments do not move with the defaults that they decide. Longer runs go on from these.
SMALL = CaptionConfig(
    image_size=168,
    grid=3,
    width=256,
    judge_width=256,
    judge_word_width=128,
    mle_epochs=60,
    tune_epochs=10,
    samples=3,
    lr=2e-3,
    tune_lr=5e-4,
    decay_every=7,
    own_words_every=15,
)
_GAINS, _RESAMPLES = ("second_accuracy", "second_accuracy_five"), 1000


def caption_parser(description: str | None, split: str) -> argparse.ArgumentParser:
    parser = argument_parser(description, data="Karpathy's dataset_flickr8k.json, beside its images", several=False)
    add_choices(parser, split)
    return parser


class Runs:
    """All runs are judged on the same pairs of images of a split, and by the same second judge."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self.base = args, SMALL.updated(**parse_assignments(args.set))
        self._evaluations: dict[CaptionConfig, CaptionEvaluation] = {}

    def evaluation(self, config: CaptionConfig) -> CaptionEvaluation:
        if config not in self._evaluations:
            first = self._trained(self.base.updated(objective="mle"))
            self._evaluations[config] = evaluate_captions(
                self._trained(config), split=self._args.split, pairs_from=first, device=config.device
            )
        return self._evaluations[config]

    def cider_alone(self, config: CaptionConfig) -> CaptionConfig:
        """The same captioner, tuned for as long without the judge."""
        return self._without_judge(config).updated(objective="cider", judge_loss=self.base.judge_loss)

    def figures(self, config: CaptionConfig) -> dict[str, object]:
        """With the judge's reward come its gains over CIDEr alone."""
        result = self.evaluation(config)
        line: dict[str, object] = {name: f"{value:.4g}" for name, value in result.figures.items()}
        line |= {f"{name}_gain": "" for name in ("cider", *_GAINS)}
        if config.objective == "cider+disc":
            plain = self.evaluation(self.cider_alone(config))
            line["cider_gain"] = f"{result.figures['cider'] - plain.figures['cider']:+.3f}"
            line |= {f"{name}_gain": gain(result, plain, name) for name in _GAINS}
        return line

    def _without_judge(self, config: CaptionConfig) -> CaptionConfig:
        return config.updated(disc_weight=self.base.disc_weight, look_alikes=self.base.look_alikes)

    def _donor(self, config: CaptionConfig) -> CaptionConfig | None:
        """The run that has most of this one's stages or epochs."""
        untuned = self._without_judge(config).updated(objective="mle", tune_epochs=self.base.tune_epochs)
        shorter = config.tune_epochs - self.base.tune_epochs
        chain = [
            config.updated(block_loops=self.base.block_loops),
            config.updated(tune_epochs=shorter) if shorter > 0 else config,
            untuned,
            self.base.updated(objective="mle"),
        ]
        return next((earlier for earlier in chain if earlier != config), None)

    def _trained(self, config: CaptionConfig) -> Path:
        data = self._args.data
        key = hashlib.sha256(json.dumps([str(data.resolve()), config.to_dict()]).encode()).hexdigest()[:10]
        name = f"captions-{config.captioner}-{config.objective}-{key}"
        folder = kept_folder(name, code_fingerprint(config), "model.safetensors", self._args)
        if not (folder / "model.safetensors").exists():
            donor = self._donor(config)
            start_from = None if donor is None else self._trained(donor)
            train_captioner(data, folder, config, start_from=start_from, resume=True, progress=sys.stderr.isatty())
        return folder


def gain(result: CaptionEvaluation, plain: CaptionEvaluation, figure: str) -> str:
    """In points, with the 95% interval of a paired bootstrap over the images."""
    gains = 100 * (torch.tensor(result.by_image[figure]) - torch.tensor(plain.by_image[figure]))
    samples = resamples([str(pair.image) for pair in result.pairs], _RESAMPLES)
    return f"{gains.mean():+.2f} ({interval(torch.stack([gains[rows].mean() for rows in samples]))})"
