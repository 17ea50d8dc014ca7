"""One of the package's models inside PyTorch Lightning, on cached features. It needs ``pip install lightning``.

    python examples/lightning_loop.py [DATA] [--devices 2]

Without DATA it draws coloured shapes, and needs no network.
"""

import argparse
import tempfile
from pathlib import Path

import lightning
import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from cocge_pyg import CompositionMetric, Config
from cocge_pyg.datasets import FeatureDataset, draw_demo, load_splits, load_word_vectors
from cocge_pyg.models import CompositionModel, create_model


class Recogniser(lightning.LightningModule):
    def __init__(self, model: CompositionModel, candidates: Tensor | None) -> None:
        super().__init__()
        self.model, self.candidates = model, candidates

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.model.parameter_groups(lr=1e-3))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return self.model.loss(*batch)

    def on_train_batch_end(self, *_: object) -> None:
        # Lightning validates before on_train_epoch_end, and validation must see the new feasibility.
        if self.trainer.is_last_batch:
            self.model.end_epoch()

    def on_validation_epoch_start(self) -> None:
        self.metric = CompositionMetric(self.model.space, self.candidates)

    def validation_step(self, batch: list[Tensor]) -> None:
        features, labels, rows = batch
        # With the row numbers, a sample that the distributed sampler repeats counts once.
        self.metric.update_from(self.model.scorer(features), labels, sample_ids=rows)

    def on_validation_epoch_end(self) -> None:
        self.log("val_auc", self.metric.compute(across_ranks=True).auc or 0.0, prog_bar=True, sync_dist=True)


def train(data: Path, config: Config, epochs: int, devices: int) -> Recogniser:
    splits = load_splits(data, config)
    training, validation = (FeatureDataset(splits, split, config) for split in ("train", "val"))
    lightning.seed_everything(0)
    model = create_model("cocge-plus", training.space, *load_word_vectors(splits, config), training.features.shape[1])
    model.observe(training.features, training.labels)
    recogniser = Recogniser(model, validation.candidates)
    numbered = TensorDataset(validation.features, validation.labels, torch.arange(len(validation)))
    trainer = lightning.Trainer(
        max_epochs=epochs, devices=devices, logger=False, enable_checkpointing=False, num_sanity_val_steps=0
    )
    trainer.fit(recogniser, DataLoader(training, batch_size=64, shuffle=True), DataLoader(numbered, batch_size=256))
    recogniser.print(f"Validation AUC {trainer.callback_metrics['val_auc']:.2f}")
    return recogniser


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="a table of labels, or a benchmark's folder")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--devices", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data = args.data or draw_demo(Path(folder), images_per_pair=10)
        trained = train(data, Config.create("best" if args.data else "demo"), args.epochs, args.devices)
