"""The things that scaling.py measures. Each builder returns the call to be timed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from sizes import (
    BATCH,
    EMBEDDING,
    EVALUATION_IMAGES,
    FEATURES,
    HIDDEN,
    NEGATIVES,
    PRODUCT_REPEATS,
    PRODUCT_SIDE,
    WORDS,
    Size,
)
from torch import Tensor
from written_out import WrittenOut

from cocge_pyg import Checkpoint, CoCGE, CompositionSpace, Config, build_graph, evaluate_model
from cocge_pyg.training.optimisation import Trainer
from cocge_pyg.utils.distributed import Team

ALPHA, TEMPERATURE = 0.1, 0.02

Job = Callable[[], object]


@dataclass(frozen=True)
class Problem:
    """Random inputs of one size. Time and memory do not depend on their values, given how many edges have weight."""

    space: CompositionSpace
    words: Tensor
    rho: Tensor
    team: Team
    precision: str = "float32"

    @classmethod
    def of(cls, size: Size, team: Team, precision: str = "float32") -> "Problem":
        torch.manual_seed(0)
        names = [[f"{index:05}" for index in range(count)] for count in (size.states, size.objects)]
        space = CompositionSpace(names[0], names[1], torch.randperm(size.pairs)[: size.seen])
        # Every rho is positive, so no variant can skip an edge.
        rho = torch.rand(space.shape).clamp(min=0.01).masked_fill(space.seen_mask.view(space.shape), 1)
        return cls(space, torch.randn(space.num_primitives, WORDS) / 6, rho, team, precision)

    def batch(self, images: int = BATCH) -> tuple[Tensor, Tensor]:
        labels = self.space.seen_ids[torch.randint(len(self.space.seen_ids), (images,))]
        return torch.randn(images, FEATURES).relu().to(self.team.device), labels.to(self.team.device)

    def trainer(self, **settings: object) -> Trainer:
        """The package's own trainer, in an epoch after the margins' warm-up."""
        config = Config.create(model="cocge", hidden=HIDDEN, embedding=EMBEDDING, alpha=ALPHA, temperature=TEMPERATURE)
        config = config.updated(precision=self.precision, negatives=0, warmup=0).updated(**settings)
        checkpoint = Checkpoint.untrained(config, self.space, self.words, FEATURES, None)
        assert isinstance(checkpoint.model, CoCGE)
        checkpoint.model.graph.set_feasibility(self.rho)
        checkpoint.model.margins.advance()
        return Trainer(checkpoint, self.team)


def package_step(problem: Problem, **settings: object) -> Job:
    return partial(problem.trainer(**settings).step, *problem.batch())


def one_thread_step(problem: Problem) -> Job:
    """With one thread a process, a second rank brings a second core."""
    torch.set_num_threads(1)
    return package_step(problem, path="factored")


def written_out_step(problem: Problem, layout: str) -> Job:
    model = WrittenOut(problem.space, problem.words, problem.rho, FEATURES, HIDDEN, EMBEDDING, layout)
    model.to(problem.team.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-5, weight_decay=5e-5, fused=True)
    features, labels = problem.batch()

    def step() -> None:
        optimizer.zero_grad()
        model.loss(features, labels, ALPHA, TEMPERATURE).backward()
        optimizer.step()

    return step


def bare_product(problem: Problem) -> Job:
    left, right, out = torch.randn(3, PRODUCT_SIDE, PRODUCT_SIDE, device=problem.team.device)
    return lambda: [torch.mm(left, right, out=out) for _ in range(PRODUCT_REPEATS)]


def evaluation(problem: Problem) -> Job:
    features, _ = problem.batch(EVALUATION_IMAGES)
    labels = torch.randint(problem.space.grid_size, (EVALUATION_IMAGES,), device=features.device)
    return partial(evaluate_model, problem.trainer().model, features, labels)


def evaluation_product(problem: Problem, rows: int = EVALUATION_IMAGES) -> Job:
    """Only the multiplications of an evaluation, into one reused buffer."""
    device = problem.team.device
    images = torch.randn(rows, HIDDEN + 1, device=device)
    tiles = torch.randn(problem.space.grid_size, HIDDEN + 1, device=device).split(512 if device.type == "cpu" else 8192)
    out = torch.empty(len(tiles[0]), rows, device=device)
    return lambda: [torch.mm(tile, images.T, out=out[: len(tile)]) for tile in tiles]


def build(problem: Problem) -> Job:
    states, objects = problem.words.to(problem.team.device).split(list(problem.space.shape))
    return partial(build_graph, problem.space, states, objects, problem.rho.to(states.device))


def feasibility_update(problem: Problem) -> Job:
    """The end of an epoch: embed the primitives under the old rho, and compute the new one."""
    model = problem.trainer().model
    assert isinstance(model, CoCGE)

    def update() -> None:
        model.graph.set_feasibility(problem.rho)
        model.end_epoch()

    return update


BUILDERS: dict[str, Callable[[Problem], Job]] = {
    "written_out": partial(written_out_step, layout="csr"),
    "written_out_coo": partial(written_out_step, layout="coo"),
    "dense": partial(written_out_step, layout="dense"),
    "gcnconv_edge_index": partial(package_step, path="gcnconv", backend="edge_index"),
    "gcnconv_csr": partial(package_step, path="gcnconv", backend="csr"),
    "gcnconv_torch_sparse": partial(package_step, path="gcnconv", backend="torch_sparse"),
    "exact": partial(package_step, path="factored"),
    "exact_recompute": partial(package_step, path="factored", memory_budget_mib=0),
    "exact_one_thread": one_thread_step,
    "exact_two_ranks": one_thread_step,
    "sampled": partial(package_step, path="factored", negatives=NEGATIVES),
    "product": bare_product,
    "evaluation": evaluation,
    "evaluation_product": evaluation_product,
    "build": build,
    "feasibility": feasibility_update,
}
