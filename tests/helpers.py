"""Small problems that many tests share."""

import os
import subprocess
import sys

import torch
from hypothesis import strategies as st

from cocge_pyg import CoCGE, CompositionSpace, Config, Execution

FEATURES = 6


def make_space(states=3, objects=4, *, world="open", seed=0):
    """Every primitive is seen, and some pairs are not."""
    generator = torch.Generator().manual_seed(seed)
    diagonal = torch.arange(max(states, objects))
    extra = torch.randperm(states * objects, generator=generator)
    seen = torch.cat([diagonal % states * objects + diagonal % objects, extra[: len(extra) // 5]])
    unseen = None if world == "open" else extra[len(extra) // 5 : len(extra) // 2]
    return CompositionSpace([f"s{n:03}" for n in range(states)], [f"o{n:03}" for n in range(objects)], seen, unseen)


@st.composite
def spaces(draw, worlds=("open", "closed")):
    sides = draw(st.integers(2, 6)), draw(st.integers(2, 7))
    return make_space(*sides, world=draw(st.sampled_from(worlds)), seed=draw(st.integers(0, 99)))


def make_words(space, width=5, dtype=torch.float64):
    return torch.randn(space.num_primitives, width, dtype=dtype).split(list(space.shape))


def random_rho(space, dtype=torch.float64):
    return (2 * torch.rand(space.shape, dtype=dtype) - 0.7).clamp(max=1).masked_fill(seen_grid(space), 1)


def seen_grid(space):
    return space.seen_mask.view(space.shape)


def make_model(space, *, dtype=torch.float64, epochs=3, **options):
    """Co-CGE in mid-training: an uneven rho, part of it negative, and a margin."""
    options = {"hidden": 7, "embedding": 9, "dropout": 0.0, "warmup": 5} | options
    model = CoCGE(space, *make_words(space, dtype=dtype), FEATURES, **options).to(dtype)
    model.head = torch.nn.Linear(FEATURES, options["embedding"], dtype=dtype)
    if space.is_open and epochs:
        model.graph.set_feasibility(random_rho(space, dtype))
        for _ in range(epochs):
            model.margins.advance()
    return model


def make_batch(space, size=5, dtype=torch.float64):
    return torch.randn(size, FEATURES, dtype=dtype), space.seen_ids[torch.randint(len(space.seen_ids), (size,))]


def loss_and_gradients(model, batch, **execution):
    """With the same dropout masks and samples in every call."""
    model.execution = Execution(**execution)
    torch.manual_seed(7)
    loss = model.loss(*batch)
    return loss, torch.autograd.grad(loss, list(model.parameters()))


def quick_config(**settings):
    return Config.create(**{"backbone": "small-cnn", "epochs": 3, "batch_size": 32, "lr": 1e-3, "hidden": 16,
                            "embedding": 32, "warmup": 2, "device": "cpu", "refit": False} | settings)  # fmt: skip


QUICK_FLAGS = [
    "--backbone",
    "small-cnn",
    "--device",
    "cpu",
    "--set",
    "hidden=16",
    "--set",
    "batch_size=32",
    "--no-refit",
]


def figures(history):
    """A training history without its timings."""
    return [{name: value for name, value in row.items() if name != "seconds"} for row in history]


def run_python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
        timeout=600,
        check=False,
    )


def clustered_world():
    """A space, its words, and ``[S, O]`` bool: the feasible pairs, whose names are of one kind. Half are seen."""
    generator = torch.Generator().manual_seed(0)
    kinds = [torch.arange(size) % 4 for size in (40, 60)]
    feasible = kinds[0][:, None] == kinds[1]
    seen = feasible & (torch.rand(feasible.shape, generator=generator) < 0.5)
    words = [2 * torch.eye(8)[kind] + 0.5 * torch.randn(len(kind), 8, generator=generator) for kind in kinds]
    names = [[f"{letter}{n:03}" for n in range(len(kind))] for letter, kind in zip("so", kinds, strict=True)]
    return CompositionSpace(*names, seen.flatten().nonzero()[:, 0]), words, feasible
