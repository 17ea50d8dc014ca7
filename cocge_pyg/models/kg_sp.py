"""KG-SP (Karthik, Mancini and Akata, CVPR 2022)."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from cocge_pyg.core.scores import Scorer
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.models.base import CompositionModel
from cocge_pyg.models.parts import primitive_cross_entropy, product_scorer
from cocge_pyg.models.registry import register_model
from cocge_pyg.nn.heads import block


@register_model("kg-sp", batch_size=256)
class KGSP(CompositionModel):
    """p(s) p(o), from two separate classifiers, among the pairs that the words find plausible.

    The first five arguments are those of every :class:`CompositionModel`, and ``docs/methods.md`` has the settings.

    Args:
        prune: Rule out the unseen pairs whose two words have a negative cosine. The paper's words are ConceptNet
            Numberbatch's.
    """

    word_cosines: Tensor

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        prune: bool = True,
    ) -> None:
        super().__init__(space)
        self.prune = prune
        self.state_head, self.object_head = (
            nn.Sequential(block(feature_dim, 768), nn.Linear(768, 1024), nn.ReLU(), nn.Linear(1024, count))
            for count in space.shape
        )
        cosines = F.normalize(state_features.detach(), dim=1) @ F.normalize(object_features.detach(), dim=1).T
        self.register_buffer(
            "word_cosines", cosines.masked_fill(space.seen_mask.view(space.shape).to(cosines.device), 1)
        )

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels)
        return primitive_cross_entropy(self.space, self.state_head(features), self.object_head(features), labels)

    def scorer(self, features: Tensor) -> Scorer:
        score = product_scorer(self.space, self.state_head(features), self.object_head(features))
        if not self.prune:
            return score
        return lambda ids: score(ids).masked_fill(self.word_cosines.flatten()[ids] < 0, -math.inf)

    def feasibility(self) -> Tensor:
        return self.word_cosines
