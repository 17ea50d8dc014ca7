"""Make a checkpoint of a model that was trained in a user's own loop."""

from copy import deepcopy

import torch
from torch import Tensor

from cocge_pyg.config.settings import Config
from cocge_pyg.core.pair_prior import bounded_share
from cocge_pyg.core.space import factor_names
from cocge_pyg.encoders import Backbone, GivenFeatures
from cocge_pyg.errors import CocgeError
from cocge_pyg.inference.answering import Contest
from cocge_pyg.models import CompositionModel
from cocge_pyg.store.checkpoint import Checkpoint
from cocge_pyg.utils.arrays import feature_matrix


def checkpoint_of(
    model: CompositionModel,
    features: Tensor,
    labels: Tensor,
    unseen_share: float | None,
    backbone: Backbone | None,
    config: Config | None,
    words: Tensor | None,
) -> Checkpoint:
    """The arguments are those of :meth:`Predictor.from_model`."""
    space, device = model.space, model.seen_ids.device
    features, labels = feature_matrix(features).to(device), torch.as_tensor(labels).to(device)
    if len(features) == 0 or labels.shape != (len(features),) or labels.is_floating_point():
        raise CocgeError(f"There are {len(features)} rows of features. Give one pair id for each, and at least one.")
    space.decode(labels.unique())
    if (config is None) != (words is None):
        raise CocgeError("config and words build the model again only together. Give both, or neither.")
    words = torch.empty(space.num_primitives, 0) if words is None else words.detach().cpu()
    encoder = backbone or GivenFeatures(features.shape[1])
    checkpoint = Checkpoint(config or Config(), deepcopy(model).eval(), words, features.shape[1], encoder)
    checkpoint.factors = factor_names(len(space.shape))
    contest = Contest.among(checkpoint.model)
    if config is not None:
        _check_rebuilding(checkpoint, features[:8])
    if unseen_share is None:
        unseen_share = bounded_share(float((~space.is_seen(labels)).float().mean()))
    checkpoint.calibration = contest.calibrate(features, labels.long(), unseen_share)
    return checkpoint


@torch.no_grad()
def _check_rebuilding(checkpoint: Checkpoint, features: Tensor) -> None:
    """A saved file must answer as this model does, and the user must learn it now if it would not."""
    model, config = checkpoint.model, checkpoint.config
    problem = f"config does not describe this {type(model).__name__}. Give it the name and settings of the model."
    with torch.random.fork_rng(devices=[]):
        rebuilt = Checkpoint.untrained(config, model.space, checkpoint.words, checkpoint.feature_dim, None).model
    try:
        rebuilt.to(features.device).eval().load_state_dict(model.state_dict())
    except RuntimeError as error:
        raise CocgeError(problem) from error
    ids = (
        torch.linspace(0, model.space.grid_size - 1, 64, dtype=torch.float64)
        .long()
        .clamp(max=model.space.grid_size - 1)
        .unique()
    )
    same_scores = torch.allclose(rebuilt(features, ids), model(features, ids), atol=1e-4)
    ruled_out = [each.knowledge.ruled_out(model.space).unique() for each in (rebuilt, model)]
    if not (same_scores and torch.equal(*ruled_out)):
        raise CocgeError(problem)
