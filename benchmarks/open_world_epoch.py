"""Open-world epochs on a real vocabulary, with random image features: the time of each part, and peak memory.

It needs only a benchmark's pair lists and word vectors. Random features say nothing of accuracy, so none is shown.
"""

import argparse
import json
import statistics
import sys
from functools import partial
from pathlib import Path

import psutil
import torch
from measure import peak_resident_bytes, timed
from sizes import EVALUATION_IMAGES, FEATURES

from cocge_pyg import Checkpoint, CocgeError, CompositionSpace, Config, evaluate_model
from cocge_pyg.data.benchmark import PAIR_FOLDER, read_pairs
from cocge_pyg.data.words.lookup import locate_sources, word_vectors
from cocge_pyg.nn.memory import check_memory
from cocge_pyg.tasks.inputs import FrozenInputs
from cocge_pyg.training.optimisation import Trainer
from cocge_pyg.utils.distributed import ALONE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"a folder with {PAIR_FOLDER}/ and word vectors")
    parser.add_argument("--preset", default="cgqa")
    parser.add_argument("--path", choices=["factored", "gcnconv"], default="factored")
    parser.add_argument("--steps", type=int, default=106, help="default: an epoch of C-GQA's 27,000 images")
    args = parser.parse_args()
    idle = psutil.Process().memory_info().rss

    config = Config.create(args.preset, path=args.path)
    space = CompositionSpace.from_pairs(read_pairs(args.data / PAIR_FOLDER / "train_pairs.txt"))
    val_pairs = space.encode(read_pairs(args.data / PAIR_FOLDER / "val_pairs.txt"))
    words = word_vectors([*space.states, *space.objects], locate_sources(config.words, args.data))
    torch.manual_seed(0)
    trainer = Trainer(Checkpoint.untrained(config, space, words, FEATURES, None), ALONE)
    check_memory(space, ALONE.device, trainer.model.step_bytes(config.batch_size))

    def samples(pairs: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.randn(count, FEATURES).relu(), pairs[torch.randint(len(pairs), (count,))]

    # The first epoch has no rho, and its loss covers only the seen pairs. A short one provides the rho.
    features, labels = samples(space.seen_ids, config.batch_size)
    trainer.run_epoch(1, FrozenInputs(features, ALONE), labels)
    trainer.model.train()
    clock = partial(timed, device=ALONE.device)
    steps = [clock(partial(trainer.step, *samples(space.seen_ids, config.batch_size))) for _ in range(args.steps)]
    step_peak = peak_resident_bytes()
    report = {
        "space": repr(space),
        "path": args.path,
        "steps": len(steps),
        "step_seconds": statistics.median(steps),
        "all_steps_seconds": sum(steps),
        "step_peak_gib": (step_peak - idle) / 2**30,
        "feasibility_seconds": clock(trainer.model.end_epoch),
        "evaluation_seconds": clock(partial(evaluate_model, trainer.model, *samples(val_pairs, EVALUATION_IMAGES))),
        "peak_gib": (peak_resident_bytes() - idle) / 2**30,
        "import_gib": idle / 2**30,
    }
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    try:
        main()
    except CocgeError as error:
        sys.exit(f"error: {error}")
