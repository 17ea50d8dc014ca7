"""A trained run on any data set's images: across data sets, in retrieval, and as pictures."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from cocge_pyg import Checkpoint, Predictor, evaluate
from cocge_pyg.datasets import FeatureDataset, ImageDataset, Split, Splits

_IMAGES_AT_ONCE = 2048


class Gallery:
    """The images of ``splits`` whose state and object the run knows.

    Attributes:
        names: The images.
        features, labels: ``[N, F]`` from the run's backbone, and pair ids ``[N]``, both on the CPU.
    """

    def __init__(self, run: Path, data: Splits, splits: Sequence[str]) -> None:
        checkpoint = Checkpoint.load(run)
        self.run, self._device = run, checkpoint.config.device
        self.predictor = Predictor(checkpoint, device=self._device)
        self.space = self.predictor.space
        states, objects, parts = set(self.space.states), set(self.space.objects), [*map(data.split, splits)]
        images, labels = [name for part in parts for name in part.images], [y for part in parts for y in part.labels]
        rows = [row for row, (state, object_) in enumerate(labels) if state in states and object_ in objects]
        given = [part.features for part in parts if part.features is not None]
        known = Split(tuple(images[row] for row in rows), tuple(labels[row] for row in rows), ())
        known = replace(known, features=torch.cat(given)[rows] if given else None)
        self.names, self.labels, self.features = known.images, self.space.encode(known.labels), torch.empty(0, 0)
        if rows:
            self.features = FeatureDataset.of_run(run, data=replace(data, test=known), device=self._device).features
        self._data = replace(data, test=replace(known, features=self.features))

    def recognition(self) -> dict[str, float | None]:
        """The open world's figures, with the run's own hard mask if it has one."""
        return evaluate(self.run, world="open", data=self._data, device=self._device).metrics.to_dict()

    def predictions(self) -> Tensor:
        """``[N]`` pair ids: what the run would answer a user."""
        answers = (prediction.choices[0] for prediction in self.predictor.predict_features(self.features))
        return self.space.encode((answer.state, answer.object) for answer in answers)

    @torch.no_grad()
    def best_images(self, queries: Tensor) -> Tensor:
        """For each pair id ``[Q]``, the row of the image that scores highest. The paper ranks by the raw score."""
        model = self.predictor.checkpoint.model
        best = [model(part.to(model.seen_ids.device), queries).max(0) for part in self.features.split(_IMAGES_AT_ONCE)]
        scores, rows = (torch.stack(column).cpu() for column in zip(*best, strict=True))
        winner = scores.argmax(dim=0)
        return winner * _IMAGES_AT_ONCE + rows.gather(0, winner[None])[0]

    def retrieval(self) -> dict[str, float | None]:
        """How often the first image for a label has that label, over seen and over unseen pairs."""
        queries = self.labels.unique()
        hits, is_seen = self.labels[self.best_images(queries)] == queries, self.space.seen_mask[queries]
        seen, unseen = (100 * float(hits[kind].double().mean()) if kind.any() else None for kind in (is_seen, ~is_seen))
        harmonic = None if seen is None or unseen is None else 2 * seen * unseen / (seen + unseen or 1)
        return {"retrieval_seen": seen, "retrieval_unseen": unseen, "retrieval_hm": harmonic}

    def name(self, pair: Tensor) -> str:
        return " ".join(self.space.decode([int(pair)])[0])


def draw_sheet(data: Splits, captions: Sequence[tuple[str, str]], path: Path) -> None:
    """The named test images with their captions, four to a row. Given features have no images to draw."""
    if not captions or data.test.features is not None:
        return
    try:
        from matplotlib.figure import Figure
    except ImportError:
        print(f"{path} was not drawn: it needs matplotlib.")
        return
    images, rows = ImageDataset(data, "test"), -(-len(captions) // 4)
    figure = Figure(figsize=(12, 3.4 * rows), layout="constrained")
    for place, (name, caption) in enumerate(captions, start=1):
        axes = figure.add_subplot(rows, 4, place)
        axes.imshow(images[data.test.images.index(name)][0])
        axes.set_title(caption, size=9, parse_math=False)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)
