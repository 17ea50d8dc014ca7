"""The rows that the paper's tables can have, by the paper's names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# _ff is a frozen backbone, and _cw closed-world training. The others train in the open world.
METHODS: dict[str, dict[str, Any]] = {
    "AoP": {"model": "aop"},
    "LE+": {"model": "le-plus"},
    "TMN": {"model": "tmn"},
    "SymNet": {"model": "symnet"},
    "CompCos_cw": {"model": "compcos-cw"},
    "CGE_ff": {"model": "cge"},
    "Co-CGE_cw_ff": {"model": "cocge-cw"},
    "CGE": {"model": "cge", "finetune": True},
    "Co-CGE_cw": {"model": "cocge-cw", "finetune": True},
    "CompCos": {"model": "compcos", "world": "open"},
    "Co-CGE_ff": {"model": "cocge", "world": "open"},
    "Co-CGE": {"model": "cocge", "world": "open", "finetune": True},
    "VisualProduct": {"model": "visual-product", "finetune": True},
    "WordEmbedding": {"model": "word-embedding", "finetune": True},
    # These two are not in the paper.
    "Co-CGE_links": {"model": "cocge", "world": "open", "rho_source": "links"},
    "Default": {"preset": "fast", "model": "cocge-prior", "world": "open"},
}


@dataclass(frozen=True)
class Row:
    """One of ``METHODS``, with other ``settings``, and masked by the feasibility of the method ``mask_from``."""

    method: str
    variant: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    mask_from: str | None = None

    @property
    def label(self) -> str:
        return f"{self.method} {self.variant}".strip()


OUR_ROWS = [Row("Co-CGE_links"), Row("Default")]
