"""Co-CGE with its closed-world training in either world: the paper's Co-CGE_cw."""

from torch import Tensor

from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.models.cocge import CoCGE
from cocge_pyg.models.registry import register_model
from cocge_pyg.nn.embedder import DropoutOn
from cocge_pyg.utils.typed import PositiveFloat, PositiveInt, Rate


@register_model("cocge-cw")
class ClosedCoCGE(CoCGE):
    """Every weight is 1 and the loss covers the seen pairs, also where the graph holds all pairs.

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
        encoder: str = "gcn",
        hidden: PositiveInt = 4096,
        embedding: PositiveInt = 512,
        temperature: PositiveFloat = 0.05,
        dropout: Rate = 0.5,
        dropout_on: DropoutOn = "primitives",
    ) -> None:
        super().__init__(
            space,
            state_features,
            object_features,
            feature_dim,
            finetune,
            encoder=encoder,
            hidden=hidden,
            embedding=embedding,
            temperature=temperature,
            dropout=dropout,
            dropout_on=dropout_on,
        )

    @staticmethod
    def learns_feasibility(space: CompositionSpace) -> bool:
        return False
