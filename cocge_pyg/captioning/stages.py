"""Train one network for some epochs, keep its best one, and survive being killed."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from cocge_pyg.captioning.config import CaptionConfig
from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.progress import shown_steps
from cocge_pyg.utils.seeding import derive_seed, seeded
from cocge_pyg.utils.storage import (
    Record,
    load_optimizer,
    optimizer_tensors,
    pack,
    restoring,
    section,
    unpack,
    write_atomically,
)

logger = logging.getLogger(__name__)

_KIND, _VERSION = "cocge caption stage", 1
_GRADIENT_LIMIT = 0.1


@dataclass(frozen=True)
class Stage:
    """What a stage trains, and how.

    Attributes:
        recipe: Everything that decides the result, but for ``epochs``. A stored stage is used only if it agrees.
        loss: From the epoch, counted from 0, and a batch's image numbers.
        merit: On validation data; higher is better.
        order: Draws an epoch's order of the images, if it is not simply at random.
    """

    name: str
    network: nn.Module
    recipe: Record
    epochs: int
    rate: Callable[[int], float]
    loss: Callable[[int, Tensor], Tensor]
    merit_name: str
    merit: Callable[[], float]
    order: Callable[[], Tensor] | None = None


def differences(stage: Stage, path: Path) -> list[str]:
    """Why the stage that is stored at ``path`` is not this one."""
    record = unpack(path.read_bytes(), source=path, kind=_KIND, version=_VERSION)[1]
    with restoring(path):  # A setting that is newer than the file had its default.
        old, done = CaptionConfig().to_dict() | record["recipe"], len(record["history"])
    changed = [
        "other images, captions or backbone" if name == "inputs" else f"{name}={old.get(name)}, not {value}"
        for name, value in stage.recipe.items()
        if old.get(name) != value
    ]
    return changed + [f"{done} epochs, not {stage.epochs}"] * (done > stage.epochs)


def train_stage(stage: Stage, path: Path, images: int, progress: bool) -> list[Record]:
    """Go on from what ``path`` holds. The network ends with its best epoch's weights. Returns a row an epoch."""
    network, history, best = stage.network, list[Record](), dict[str, Tensor]()
    device, batch_size = next(network.parameters()).device, stage.recipe["batch_size"]
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    names = [name for name, _ in network.named_parameters()]
    if path.exists():
        tensors, record = unpack(path.read_bytes(), source=path, kind=_KIND, version=_VERSION)
        with restoring(path):
            history, best = record["history"], section(tensors, "best.")
            network.load_state_dict(section(tensors, "last."))
            load_optimizer(optimizer, tensors, names)
    for epoch in range(len(history), stage.epochs):
        started, losses = time.perf_counter(), []
        optimizer.param_groups[0]["lr"] = stage.rate(epoch)
        network.train()
        with seeded(derive_seed(stage.recipe["seed"], stage.name, epoch), device):
            order = torch.randperm(images) if stage.order is None else stage.order()
            # Equal batches: the judge's hinge grows with the number of negatives.
            batches = order.tensor_split(math.ceil(images / batch_size))
            for rows in shown_steps(batches, f"{stage.name} {epoch + 1}", len(batches), bar=progress):
                optimizer.zero_grad()
                loss = stage.loss(epoch, rows)
                loss.backward()
                nn.utils.clip_grad_value_(network.parameters(), _GRADIENT_LIMIT)
                optimizer.step()
                losses.append(loss.detach())
        network.eval()
        if not math.isfinite(mean := float(torch.stack(losses).mean())):
            rate = "tune_lr" if stage.name == "tune" else "lr"
            raise CocgeError(
                f"The loss became NaN or infinite in the stage {stage.name}. "
                f"Lower {rate}, and train into a new folder with --start-from."
            )
        with torch.no_grad():
            merit = stage.merit()
        if kept := all(merit > row["merit"] for row in history):
            best = {name: value.clone() for name, value in network.state_dict().items()}
        seconds = round(time.perf_counter() - started, 3)
        history.append({"stage": stage.name, "epoch": epoch + 1, "loss": mean, "merit": merit, "seconds": seconds})
        tensors = network.state_dict(prefix="last.") | {f"best.{name}": value for name, value in best.items()}
        record = {"recipe": stage.recipe, "history": history}
        tensors |= optimizer_tensors(optimizer, names)
        write_atomically(path, pack(tensors, record, kind=_KIND, version=_VERSION))
        figures = f"loss {mean:.4f}  val {stage.merit_name} {merit:.3f}  {seconds:.1f} s{'  (kept)' * kept}"
        logger.info("%s %d/%d  %s", stage.name, epoch + 1, stage.epochs, figures)
    network.load_state_dict(best)
    return history
