"""Made-up labels and features of any size, on which a model learns about as well as on real photos.

A pruned search is quick where a few names stand out, so random logits would say nothing about its speed.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from sizes import FEATURES, WORDS, Size
from torch import Tensor

from cocge_pyg import Predictor, fit

TOPICS = 16
AFFINITY = 6.0
STATE_SIGNAL, OBJECT_SIGNAL = 3.0, 4.0
VALIDATION_SHARE = 0.14


@dataclass(frozen=True)
class Simulation:
    """``features [N, F]`` of the pair ids ``labels [N]``. The last ``held_out`` rows are for validation."""

    size: Size
    words: Tensor
    features: Tensor
    labels: Tensor
    held_out: int

    @classmethod
    def of(cls, size: Size, rows: int, width: int = FEATURES) -> "Simulation":
        """The names' frequencies follow Zipf's law, and a state prefers the objects whose words are like its own."""
        torch.manual_seed(0)
        sides, held_out = [size.states, size.objects], round(VALIDATION_SHARE * rows)
        topics = F.normalize(torch.randn(sum(sides), TOPICS), dim=1)
        words = topics @ torch.randn(TOPICS, WORDS) + 0.5 * torch.randn(sum(sides), WORDS)
        looks = F.normalize(topics @ torch.randn(TOPICS, width) + torch.randn(sum(sides), width), dim=1)
        of_states, of_objects = topics.split(sides)
        frequent = [1 / (torch.randperm(count) + 1) for count in sides]
        objects = torch.multinomial(frequent[1], rows, replacement=True)
        odds = (frequent[0] * (AFFINITY * of_objects[part] @ of_states.T).exp() for part in objects.split(512))
        states = torch.cat([torch.multinomial(part, 1)[:, 0] for part in odds])
        every = torch.arange(max(sides))  # Training must show each name.
        states[every], objects[every] = every % size.states, every % size.objects
        features = torch.randn(rows, width).add_(looks[states], alpha=STATE_SIGNAL)
        features.add_(looks[size.states + objects], alpha=OBJECT_SIGNAL)
        return cls(size, words, features, states * size.objects + objects, held_out)

    def validation(self) -> tuple[Tensor, Tensor]:
        return self.features[-self.held_out :], self.labels[-self.held_out :]

    def trained(self, epochs: int) -> Predictor:
        """The default model, through the same code as a run on photos."""
        states = [f"s{index:05}" for index in range(self.size.states)]
        objects = [f"o{index:05}" for index in range(self.size.objects)]
        return fit(
            self.features,
            [(states[pair // len(objects)], objects[pair % len(objects)]) for pair in self.labels.tolist()],
            vectors=dict(zip(states + objects, self.words, strict=True)),
            splits=["train"] * (len(self.labels) - self.held_out) + ["val"] * self.held_out,
            epochs=epochs,
            refit=False,
            device="cpu",
        )
