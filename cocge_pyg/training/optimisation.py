"""The optimisation loop and its state. It knows no model by name, and no file."""

import math
import warnings
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from cocge_pyg.errors import CocgeError
from cocge_pyg.nn.batch_norm import share_batch_statistics
from cocge_pyg.store.checkpoint import Checkpoint
from cocge_pyg.tasks.inputs import Inputs
from cocge_pyg.training.schedule import half_life_of
from cocge_pyg.utils.distributed import Team
from cocge_pyg.utils.progress import shown_steps
from cocge_pyg.utils.seeding import derive_seed, seeded
from cocge_pyg.utils.storage import load_optimizer, optimizer_tensors, section

_STEPS_BETWEEN_CHECKS = 50
_ROWS_IN_A_CHECK, _PAIRS_IN_A_CHECK = 8, 64


class Trainer:
    """Adam on a checkpoint's model, and on its backbone if that is fine-tuned.

    Every process of a team takes the same batch and ends each step with the same gradients.
    """

    def __init__(self, checkpoint: Checkpoint, team: Team) -> None:
        self.config, self.model, self.team = checkpoint.config, checkpoint.to(team.device).model, team
        self.model.execution = self.config.execution(team)
        self.half_dtype = self.model.execution.half_dtype
        self.learners = nn.ModuleDict({"model": self.model})
        self.backbone_weights: list[nn.Parameter] = []
        self._backbone_names: dict[str, str] = {}
        self.batch_size, self._rate_setting = self.config.batch_size, "lr"
        self.optimizer = self._make_optimizer(checkpoint)
        self._first_rates = [group["lr"] for group in self.optimizer.param_groups]
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=self.half_dtype == torch.float16)

    def _make_optimizer(self, checkpoint: Checkpoint) -> torch.optim.Optimizer:
        groups = self.model.parameter_groups(self.config.lr)
        if self.config.finetune:
            self.learners["backbone"] = checkpoint.backbone
            self.backbone_weights = list(checkpoint.backbone.parameters())
            self._backbone_names = {
                f"backbone.{own}": f"backbone.{lasting}" for own, lasting in checkpoint.backbone.lasting_names().items()
            }
            groups.append({"params": self.backbone_weights, "lr": self.config.backbone_lr})
            if self.team.size > 1:
                share_batch_statistics(checkpoint.backbone, self.team)
        # The fused optimiser also skips an overflowed float16 step without asking the host.
        return torch.optim.Adam(groups, weight_decay=self.config.weight_decay, fused=True)

    def step(self, features: Tensor, labels: Tensor) -> Tensor:
        """One update. The loss stays on the device."""
        with torch.autocast(self.team.device.type, self.half_dtype, enabled=self.half_dtype is not None):
            loss = self.model.loss(features, labels)
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.team.sum_(weight.grad for weight in self.backbone_weights if weight.grad is not None)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach()

    def run_epoch(self, epoch: int, inputs: Inputs, labels: Tensor, *, progress: bool = False) -> float:
        """Train on every sample once, in an order that the seed and ``epoch`` decide. Returns the mean loss."""
        device = self.team.device
        self.learners.train()
        with seeded(derive_seed(self.config.seed, "epoch", epoch), device):
            order = torch.randperm(len(labels))
            rows = list(order.split(self.batch_size))
            # BatchNorm needs two samples, and every process needs one.
            if len(rows) > 1 and len(rows[-1]) < max(2, self.team.size):
                rows[-2:] = [torch.cat(rows[-2:])]
            targets = labels[order].to(device).split([len(batch) for batch in rows])
            batches = zip(inputs.batches(rows, derive_seed(self.config.seed, "views", epoch)), targets, strict=True)
            total = torch.zeros((), dtype=torch.float64, device=device)
            for step, (features, target) in enumerate(shown_steps(batches, f"epoch {epoch}", len(rows), bar=progress)):
                share = self._rate_share(epoch, step, len(rows))
                for group, first in zip(self.optimizer.param_groups, self._first_rates, strict=True):
                    group["lr"] = first * share
                total += self.step(features, target) * len(target)
                if step % _STEPS_BETWEEN_CHECKS == 0:
                    self._check_finite([total], epoch)
            self._check_finite([total, *self.learners.parameters()], epoch)
            self._check_scores(features, epoch)
            self.model.end_epoch()
        # GPU kernels may round differently from run to run, which would let the copies drift apart.
        self.team.follow_leader_(self.learners.state_dict().values())
        self.learners.eval()
        return float(total) / len(labels)

    @torch.no_grad()
    def _check_scores(self, features: Tensor, epoch: int) -> None:
        """No loss follows the last step, which may leave weights that are finite but overflow."""
        ids = self.model.seen_ids[:_PAIRS_IN_A_CHECK] if len(self.model.seen_ids) else features.new_zeros(1).long()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*end_epoch")  # It is about to be called.
            scores = self.model.eval()(features[:_ROWS_IN_A_CHECK], ids)
        self.model.train()
        self._check_finite([scores.masked_fill(scores.isneginf(), 0).mul(0)], epoch)

    def _rate_share(self, epoch: int, step: int, steps_an_epoch: int) -> float:
        if self.config.lr_half_life is None:
            return 1.0
        half_life = half_life_of(self.config.lr_half_life, steps_an_epoch)
        return float(0.5 ** (((epoch - 1) * steps_an_epoch + step) / half_life))

    def state(self) -> dict[str, Tensor]:
        """All that changes while training."""
        tensors = {f"weights.{self._stored(name)}": value for name, value in self.learners.state_dict().items()}
        tensors |= optimizer_tensors(self.optimizer, self._optimised_names())
        return tensors | {f"scaler.{name}": torch.tensor(value) for name, value in self.scaler.state_dict().items()}

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        self.learners.load_state_dict(
            {name: tensors[f"weights.{self._stored(name)}"] for name in self.learners.state_dict()}
        )
        load_optimizer(self.optimizer, tensors, self._optimised_names())
        if scaler := section(tensors, "scaler."):
            self.scaler.load_state_dict({name: value.item() for name, value in scaler.items()})
        self.learners.eval()

    def _stored(self, name: str) -> str:
        """A backbone's library may rename and reorder its weights from release to release."""
        return self._backbone_names.get(name, name)

    def _optimised_names(self) -> list[str]:
        names = {id(weight): self._stored(name) for name, weight in self.learners.named_parameters()}
        return [names[id(weight)] for group in self.optimizer.param_groups for weight in group["params"]]

    def _check_finite(self, tensors: Iterable[Tensor], epoch: int) -> None:
        if not all(math.isfinite(float(tensor.detach().sum())) for tensor in tensors):
            raise CocgeError(
                f"Training diverged in epoch {epoch}: the loss or the scores became NaN or infinite. "
                f"Lower {self._rate_setting}, raise temperature or set precision=float32, and train anew. "
                "A run keeps its earlier epochs."
            )
