"""Visual Product (Misra, Gupta and Hebert, CVPR 2017)."""

from torch import Tensor, nn

from cocge_pyg.core.scores import Scorer
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.models.base import CompositionModel
from cocge_pyg.models.parts import primitive_cross_entropy, product_scorer
from cocge_pyg.models.registry import register_model
from cocge_pyg.utils.typed import PositiveInt


@register_model("visual-product", batch_size=256)
class VisualProduct(CompositionModel):
    """p(s) p(o), from two separate classifiers. It does not use the words.

    The first five arguments are those of every :class:`CompositionModel`, and ``docs/methods.md`` has the settings.
    """

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        hidden: PositiveInt = 512,
    ) -> None:
        super().__init__(space)
        self.state_head, self.object_head = (
            nn.Sequential(nn.Linear(feature_dim, hidden), nn.ReLU(), nn.Linear(hidden, count)) for count in space.shape
        )

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels)
        return primitive_cross_entropy(self.space, self.state_head(features), self.object_head(features), labels)

    def scorer(self, features: Tensor) -> Scorer:
        return product_scorer(self.space, self.state_head(features), self.object_head(features))
