"""One process of test_distributed.py's job: it saves what each kind of shared work gives."""

import os
import sys
from pathlib import Path
from unittest.mock import patch

import torch

from cocge_pyg import CompositionMetric, Execution, evaluate, evaluate_model, train
from cocge_pyg.encoders import load_backbone
from cocge_pyg.encoders.features import FeatureCache
from cocge_pyg.nn import tiles
from cocge_pyg.nn.batch_norm import share_batch_statistics
from cocge_pyg.utils.distributed import join_team
from tests.encoders.test_transformers import saved
from tests.helpers import figures, loss_and_gradients, make_batch, make_model, make_space, quick_config


def step(team, **options):
    torch.manual_seed(0)
    space = make_space(9, 11)
    model = make_model(space, dropout=0.5, **options)
    return loss_and_gradients(model, make_batch(space), tile=11, team=team)


def pairs_embedded(team):
    fill, sizes = tiles.GridTile.fill, []
    tiles.GridTile.fill = lambda tile, *rest: (sizes.append(tile.offset.numel()), fill(tile, *rest))
    step(team)
    tiles.GridTile.fill = fill
    return sum(sizes) // 2


def metrics(team):
    torch.manual_seed(0)
    space = make_space(100, 110)
    model, (features, _) = make_model(space), make_batch(space, 200)
    labels = (model.eval()(features) + 0.01 * torch.randn(200, space.grid_size)).argmax(dim=1)
    model.execution = Execution(team=team)
    result = evaluate_model(model, features, labels, topk=5)
    return [result.auc, result.exact_auc, result.best_hm, result.bias, result.state_accuracy]


def merged_metrics(team):
    """Uneven shares that overlap in one sample, and then a rank without any."""
    torch.manual_seed(0)
    space, results = make_space(4, 5), []
    labels = torch.randint(20, (90,))
    scores = torch.randn(90, 20) + 2 * torch.eye(20)[labels]
    for shares in (torch.arange(31), torch.arange(30, 90)), (torch.arange(0), torch.arange(90)):
        metric, rows = CompositionMetric(space, topk=2), shares[team.rank] if team.size > 1 else torch.arange(90)
        metric.update(scores[rows], labels[rows], sample_ids=rows)
        result = metric.compute(across_ranks=True)
        results.append([result.auc, result.exact_hm, result.state_accuracy, result.seen_samples])
    return results


def batch_norm(team):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 1), torch.nn.BatchNorm2d(3)).double()
    x, weights = torch.randn(5, 2, 4, 4).double(), torch.randn(5, 3, 4, 4).double()
    if team.size > 1:
        share_batch_statistics(network, team)
    gradients = torch.autograd.grad((network(team.share(x)) * team.share(weights)).sum(), list(network.parameters()))
    team.sum_(gradients)
    return gradients, dict(network.state_dict())


def extraction(data, out, team):
    """Each rank has a cache of its own, as on machines with no common disk."""
    backbone, sizes = load_backbone("small-cnn"), []
    backbone.register_forward_hook(lambda module, inputs, output: sizes.append(len(output)))
    features = FeatureCache(backbone, out / f"cache-{team.rank}").get(sorted(data.glob("images/*/*"))[:9], team=team)
    return features, sum(sizes)


def training(data, out, **settings):
    history = train(data, out, quick_config(epochs=2, tile=6, lr=1e-4, **settings)).history
    return [[row["loss"], row["auc"]] for row in figures(history)], evaluate(out, device="cpu").metrics.auc


def refitting(data, out):
    train(data, out, quick_config(epochs=1, tile=6, lr=1e-4, refit=True))
    found = evaluate(out, device="cpu").deployed
    return [found.pair.samples, found.pair.percent, round(found.calibration_error, 2)]


def tuning(data, out, team):
    """Each rank has a cache of its own, and a batch that does not split evenly."""
    torch.manual_seed(0)
    if team.rank == 0:  # transformers saves nothing on the other ranks.
        saved("Dinov2", out / "vit")
    team.stack(torch.zeros(()))
    settings = {"tune_blocks": 1, "tune_epochs": 1, "tune_batch_size": 25, "tune_lr": 1e-3}
    with patch.dict(os.environ, COCGE_CACHE=str(out / f"tokens-{team.rank}")):
        return training(data, out / "tuned", backbone=str(out / "vit"), **settings)


def results(data, out, team):
    return {
        "refitted": refitting(data, out / "refitted"),
        "exact": step(team),
        "sampled": step(team, negatives=20),
        "pairs_embedded": pairs_embedded(team),
        "metrics": metrics(team),
        "merged_metrics": merged_metrics(team),
        "batch_norm": batch_norm(team),
        "extraction": extraction(data, out, team),
        "frozen": training(data, out / "frozen"),
        "finetuned": training(data, out / "finetuned", finetune=True),
        "tuned": tuning(data, out, team),
    }


if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:])
    with join_team("cpu") as team:
        torch.save(results(data, out, team), out / f"{team.rank}.pt")
