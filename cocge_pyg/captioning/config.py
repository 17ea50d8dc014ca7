"""The settings of a captioning run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Annotated, Any, Literal, get_type_hints

from cocge_pyg import migrations
from cocge_pyg.errors import CocgeError, unknown
from cocge_pyg.utils.typed import (
    Count,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Range,
    Rate,
    check_stored_names,
    coerce,
)


@dataclass(frozen=True, kw_only=True)
class CaptionConfig:
    """The settings of a captioning run; ``docs/captioning.md`` explains each."""

    captioner: Literal["attention", "fc"] = "attention"
    objective: Literal["cider+disc", "cider", "mle+disc", "mle"] = "cider+disc"
    disc_weight: NonNegativeFloat = 1.0

    columns: tuple[str, ...] = ()
    skip_bad_rows: bool = False
    backbone: str = "facebook/dinov2-small"
    image_size: PositiveInt | None = None
    grid: PositiveInt = 4
    max_words: PositiveInt = 16
    min_count: PositiveInt = 6

    width: PositiveInt = 512
    dropout: Rate = 0.5
    judge_width: PositiveInt = 1024
    judge_word_width: PositiveInt = 300
    margin: PositiveFloat = 0.2
    judge_loss: Literal["hinge", "softmax"] = "hinge"

    judge_epochs: PositiveInt = 30
    judge_warmup: Count = 5
    mle_epochs: PositiveInt = 200
    tune_epochs: PositiveInt = 100
    samples: PositiveInt = 1
    look_alikes: PositiveInt = 1
    batch_size: Annotated[int, Range(2)] = 128
    lr: PositiveFloat = 5e-4
    tune_lr: PositiveFloat | None = None
    decay_every: PositiveInt = 15
    own_words_every: PositiveInt = 5
    seed: Count = 0

    beam: PositiveInt = 2
    block_loops: bool = True
    device: str = "auto"

    def __post_init__(self) -> None:
        for name, annotation in get_type_hints(CaptionConfig, include_extras=True).items():
            object.__setattr__(self, name, coerce(name, getattr(self, name), annotation))
        if len(self.columns) == 1:
            object.__setattr__(self, "columns", tuple(self.columns[0].split(",")))

    def updated(self, **settings: Any) -> "CaptionConfig":
        """A copy with other ``settings``. Text is read as on the command line."""
        known = {item.name for item in fields(self)}
        for name in settings.keys() - known:
            raise CocgeError(unknown("setting", name, known))
        return replace(self, **settings)

    def to_dict(self) -> dict[str, Any]:
        """All settings by name, ready for JSON."""
        return asdict(self)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "CaptionConfig":
        check_stored_names(record, (item.name for item in fields(cls)))
        return cls(**migrations.caption_settings(record))
