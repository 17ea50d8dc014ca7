"""The parts of whole_job.py that measure the default model. Each returns its figures."""

import statistics
import time
import warnings
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial

import torch
from measure import peak_resident_bytes
from simulation import OBJECT_SIGNAL, Simulation
from sizes import BATCH, FEATURES, Size
from variants import Job, Problem, evaluation_product, written_out_step

from cocge_pyg import Checkpoint, Config, Predictor, evaluate_model, fit
from cocge_pyg.training.optimisation import Trainer
from cocge_pyg.utils.distributed import ALONE

Figures = dict[str, float]

TURN_SECONDS = 0.3
TOP = 5


def in_turns(jobs: Mapping[str, Job], rounds: int) -> Figures:
    """Each job's median seconds a call. The first round warms up, and a quick job is repeated within its turn."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + rounds):
        for name, job in jobs.items():
            started, calls = time.perf_counter(), 0
            while not calls or time.perf_counter() - started < TURN_SECONDS:
                job()
                calls += 1
            times[name].append((time.perf_counter() - started) / calls)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def step(size: Size, rounds: int) -> Figures:
    """The exact step with Adam, against the written-out Co-CGE step in the faster of its two sparse layouts."""
    problem = Problem.of(size, ALONE)
    trainer = Trainer(Checkpoint.untrained(Config.create("fast"), problem.space, problem.words, FEATURES, None), ALONE)
    trainer.model.observe(*problem.batch(8 * BATCH))
    default = partial(trainer.step, *problem.batch())
    # One layout at a time, since each takes gigabytes.
    turns = [
        in_turns({"plain": written_out_step(problem, layout), "default": default}, rounds) for layout in ("coo", "csr")
    ]
    least = min(turns, key=lambda seconds: seconds["plain"] / seconds["default"])
    return {
        "default_step_speedup": least["plain"] / least["default"],
        "default_step_seconds": least["default"],
        "written_out_step_seconds": least["plain"],
    }


def validation(size: Size, rows: int, epochs: int, rounds: int) -> Figures:
    """The protocol's figures from the features, against only the multiplications that embedded pairs would need."""
    world = Simulation.of(size, rows)
    model, (features, labels) = world.trained(epochs).checkpoint.model, world.validation()
    product = evaluation_product(Problem.of(size, ALONE), len(labels))
    seconds = in_turns({"product": product, "validation": partial(evaluate_model, model, features, labels)}, rounds)
    return {
        "validation_over_product": seconds["validation"] / seconds["product"],
        "validation_seconds": seconds["validation"],
        "validation_seen_accuracy": evaluate_model(model, features, labels).seen_only or 0,
    }


def prediction(size: Size, rows: int, epochs: int, rounds: int) -> Figures:
    """The best five pairs with their probabilities, one feature row a call, against a scan of every pair."""
    world = Simulation.of(size, rows)
    pruned = world.trained(epochs)
    model, scanning = pruned.checkpoint.model, copy(pruned.checkpoint.model)
    vars(scanning)["scorer"] = lambda features: partial(model.scorer(features))  # A plain function is scanned.
    plain = Predictor(replace(pruned.checkpoint, model=scanning), device="cpu")
    samples = world.validation()[0].split(1)

    def answers(predictor: Predictor) -> Job:
        stream = (predictor.predict_features(samples[call % len(samples)], topk=TOP) for call in range(2**62))
        return partial(next, stream)

    expected, found = (side.predict_features(samples[0], topk=TOP)[0].choices for side in (plain, pruned))
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.state, ours.object) == (theirs.state, theirs.object)
        torch.testing.assert_close(ours.probability, theirs.probability, rtol=1e-4, atol=0)
    seconds = in_turns({"plain": answers(plain), "pruned": answers(pruned)}, rounds)
    return {
        "prediction_speedup": seconds["plain"] / seconds["pruned"],
        "prediction_seconds": seconds["pruned"],
        "scanned_prediction_seconds": seconds["plain"],
    }


def whole_run(size: Size, rows: int) -> Figures:
    """Feasibility, an epoch, validation with calibration, saving, loading, and predicting 1,000 rows.

    The peak is this process', with its imports and the features.
    """
    world, started = Simulation.of(size, rows), time.perf_counter()
    world.trained(epochs=1).predict_features(world.validation()[0][:1000], topk=TOP)
    return {"seconds": time.perf_counter() - started, "peak_gib": peak_resident_bytes() / 2**30}


def training(size: Size, rows: int, width: int) -> Figures:
    """All that the preset best does with cached features, against a ``LogisticRegressionCV`` for each factor.

    Both choose on held-out rows and then learn from all. Ours also measures and calibrates by cross-validation.
    """
    from sklearn.linear_model import LogisticRegressionCV

    world = Simulation.of(size, rows, width)
    sides = (world.labels // size.objects).numpy(), (world.labels % size.objects).numpy()
    labels = [(f"s{state}", f"o{object_}") for state, object_ in zip(*sides, strict=True)]
    # A name's text vector is the mean of its rows in the first fifth of the features, which stand for the image vector.
    vectors = {
        f"{letter}{name}": world.features[side == name, : width // 5].mean(dim=0)
        for letter, side in zip("so", sides, strict=True)
        for name in set(side)
    }
    started = time.perf_counter()
    fit(world.features, labels, vectors=vectors, from_language=True, device="cpu")
    ours = time.perf_counter() - started
    with warnings.catch_warnings(action="ignore"):
        for side in sides:
            LogisticRegressionCV().fit(world.features.numpy(), side)
    theirs = time.perf_counter() - started - ours
    return {"fit_speedup": theirs / ours, "fit_seconds": ours, "logistic_regression_seconds": theirs}


def five_factors(names: int, rows: int) -> Figures:
    """An epoch, validation with calibration, and the best five of ``names ** 5`` combinations for 1,000 rows."""
    torch.manual_seed(0)
    labels = torch.multinomial(1 / torch.arange(1, names + 1), 5 * rows, replacement=True).view(rows, 5)
    labels[:names] = torch.arange(names)[:, None]
    looks = torch.randn(5, names, FEATURES) * OBJECT_SIGNAL / FEATURES**0.5
    features = torch.randn(rows, FEATURES) + looks[torch.arange(5), labels].sum(dim=1)
    splits, started = ["train"] * (rows - rows // 10) + ["val"] * (rows // 10), time.perf_counter()
    fit(features, labels, splits=splits, epochs=1, refit=False, device="cpu").predict_features(
        features[-1000:], topk=TOP
    )
    return {
        "five_factors_seconds": time.perf_counter() - started,
        "five_factors_peak_gib": peak_resident_bytes() / 2**30,
    }
