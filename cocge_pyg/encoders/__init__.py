"""Whatever turns an input into features: image backbones, sentence encoders, and nothing at all."""

from collections.abc import Mapping

from torch import Tensor

from cocge_pyg.encoders.backbone import Backbone, load_backbone
from cocge_pyg.encoders.base import Encoder, GivenFeatures
from cocge_pyg.encoders.joined import JoinedBackbone
from cocge_pyg.encoders.sentences import SentenceEncoder
from cocge_pyg.utils.storage import Record

__all__ = ["Backbone", "Encoder", "GivenFeatures", "SentenceEncoder", "load_backbone", "restore_encoder"]


def restore_encoder(description: Record | None, weights: Mapping[str, Tensor], width: int) -> Encoder:
    """From an encoder's ``describe()`` and ``weights()``, with no download."""
    if description is None:
        return GivenFeatures(width)
    kind = SentenceEncoder if "text" in description else JoinedBackbone if "extra" in description else Backbone
    return kind.restore(description, weights)
