"""A trained run on any data set's images: across data sets, in retrieval, and as pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cocge_pyg import Checkpoint, evaluate_model, hard_mask
from cocge_pyg._utils.distributed import Team, choose_device
from cocge_pyg.core.topk import RunningTopK
from cocge_pyg.data.dataset import Dataset, Split
from cocge_pyg.data.images import load_image
from cocge_pyg.inference.calibration import biased_scorer
from cocge_pyg.runs.inputs import split_inputs

_IMAGES_AT_ONCE = 2048


@dataclass(frozen=True)
class Gallery:
    """The images whose state and object a run knows: ``features [N, F]`` and pair ids ``labels [N]``."""

    checkpoint: Checkpoint
    names: list[str]
    features: Tensor
    labels: Tensor

    @classmethod
    def of(cls, run: Path, data: Dataset, splits: Sequence[str]) -> "Gallery":
        checkpoint = Checkpoint.load(run)
        team = Team(device=choose_device(checkpoint.config.device))
        space = checkpoint.to(team.device).space
        states, objects = set(space.states), set(space.objects)
        parts = []
        for split in map(data.split, splits):
            rows = [row for row, (s, o) in enumerate(split.labels) if s in states and o in objects]
            images, labels = tuple(split.images[row] for row in rows), tuple(split.labels[row] for row in rows)
            parts.append(Split(images, labels, (), None if split.features is None else split.features[rows]))
        inputs = [split_inputs(data, part, checkpoint.backbone, checkpoint.config, team, False) for part in parts]
        return cls(
            checkpoint,
            [name for part in parts for name in part.images],
            torch.cat([part.all_features() for part in inputs]),
            space.encode(label for part in parts for label in part.labels).to(team.device),
        )

    def recognition(self) -> dict[str, float | None]:
        """The open world's figures, with the run's own hard mask if it has one."""
        checkpoint, candidates = self.checkpoint, None
        if checkpoint.threshold is not None:
            candidates = hard_mask(checkpoint.space, checkpoint.feasibility(), checkpoint.threshold)
        return evaluate_model(checkpoint.model, self.features, self.labels, candidates).to_dict()

    @torch.no_grad()
    def predictions(self) -> Tensor:
        """``[N]`` pair ids, at the validation bias."""
        model, best = self.checkpoint.model, RunningTopK(len(self.labels), 1, self.labels.device)
        best.scan(biased_scorer(model, self.features, self.checkpoint.bias), model.space.pair_ids.to(self.labels))
        return best.ids[:, 0]

    @torch.no_grad()
    def best_images(self, queries: Tensor) -> Tensor:
        """For each pair id ``[Q]``, the row of the image that scores highest."""
        best = RunningTopK(len(queries), 1, self.labels.device)
        for rows in torch.arange(len(self.labels), device=self.labels.device).split(_IMAGES_AT_ONCE):
            best.add(self.checkpoint.model(self.features[rows], queries).T, rows)
        return best.ids[:, 0]

    def retrieval(self) -> dict[str, float | None]:
        """How often the first image for a label has that label, over seen and over unseen pairs."""
        queries = self.labels.unique()
        hits, is_seen = self.labels[self.best_images(queries)] == queries, self.checkpoint.model.seen_mask[queries]
        seen, unseen = (100 * float(hits[kind].double().mean()) if kind.any() else None for kind in (is_seen, ~is_seen))
        harmonic = None if seen is None or unseen is None else 2 * seen * unseen / (seen + unseen or 1)
        return {"retrieval_seen": seen, "retrieval_unseen": unseen, "retrieval_hm": harmonic}

    def name(self, pair: Tensor) -> str:
        return " ".join(self.checkpoint.space.decode([int(pair)])[0])


def draw_sheet(data: Dataset, captions: Sequence[tuple[str, str]], path: Path) -> None:
    """The named images with their captions, four to a row. Given features have no images to draw."""
    if not captions or data.test.features is not None:
        return
    try:
        from matplotlib.figure import Figure
    except ImportError:
        print(f"{path} was not drawn: it needs matplotlib.")
        return
    rows = -(-len(captions) // 4)
    figure = Figure(figsize=(12, 3.4 * rows), layout="constrained")
    for place, (name, caption) in enumerate(captions, start=1):
        axes = figure.add_subplot(rows, 4, place)
        axes.imshow(load_image(data.locate(name)))
        axes.set_title(caption, size=9, parse_math=False)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)
