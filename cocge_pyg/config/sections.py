"""The general settings. Each field also gives its flag, its rule on resuming, and its row of ``docs/settings.md``.

The command line builds its flags from this module, so it must not import torch.
"""

from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from cocge_pyg.errors import CocgeError, unknown
from cocge_pyg.utils.choices import Backend, ComputePath, Extraction, InputKind, Precision, World
from cocge_pyg.utils.typed import Count, NonNegativeFloat, PositiveFloat, PositiveInt, Range, Rate, coerce


@dataclass(frozen=True)
class Setting:
    """What a field means.

    Attributes:
        meaning: In Markdown. Its first sentence is the flag's help.
        flag: What the flag's value is called; empty for a switch or a choice, and ``None`` without a flag.
        changes: When a resumed run may be given another value. Such settings say when to stop, where files lie and
            how to compute, but not what.
    """

    meaning: str
    flag: str | None = None
    changes: Literal["never", "always", "until tuning"] = "never"


def _setting(default: object, meaning: str, **rules: Any) -> Any:
    field: Any = Field(default)
    field.metadata.append(Setting(meaning, **rules))
    return field


class Section(BaseModel):
    """Settings that are read as people type them, and whose errors are one line."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            first, known = error.errors()[0], type(self).model_fields
            raise first.get("ctx", {}).get("error") or CocgeError(
                unknown("setting", str(first["loc"][0]), known)
            ) from None

    @field_validator("*", mode="plain")
    @classmethod
    def _as_typed(cls, value: object, info: ValidationInfo) -> Any:
        if info.field_name == "separator" and isinstance(value, str) and value not in ("", "none", "null"):
            return value  # Its spaces count.
        return coerce(name := str(info.field_name), value, annotations(cls)[name])


class TaskSettings(Section):
    """The task."""

    model: str = _setting(
        "cocge",
        "The [method](methods.md), or [one of your own](extending.md). The preset `best` chooses `cocge-prior`, "
        "which these pages call the default model.",
        flag="NAME",
    )
    world: World = _setting("open", "Whether any pair may occur, or only the listed ones (`closed`).", flag="")
    hard_mask: bool = _setting(
        False,
        "Predict only the pairs whose feasibility is above a threshold. It is chosen on validation data in every "
        "epoch.",
    )
    unseen_share: Annotated[float, Range(0, 1, strict=True)] | None = _setting(
        None,
        "The share of images that you expect to show an unseen pair, between 0 and 1. The answers and their "
        "probabilities are calibrated for it; by default it is [estimated from the "
        "labels](own-data.md#say-how-many-pairs-will-be-new).",
        flag="P",
        changes="always",
    )
    refit: bool | None = _setting(
        None,
        "Whether the model that answers [learns from all splits](training.md#the-steps-of-a-run), or from `train`"
        " alone. By default it learns from all but those that you gave.",
        flag="",
        changes="always",
    )


class LabelSettings(Section):
    """Labels."""

    input: InputKind = _setting(
        "image",
        "What the first column holds: `image`, `text` or `features`. [Other inputs](other-inputs.md) explains the"
        " last two.",
        flag="",
    )
    columns: tuple[str, ...] = _setting(
        (),
        "Your table's names for the columns of the input and the two labels. A fourth and a fifth name are those "
        "of the split and the group. With `factors`, leave out the labels.",
        flag="IMAGE,STATE,OBJECT",
    )
    factors: tuple[str, ...] = _setting((), "The columns of [three or more labels](more-labels.md).", flag="A,B,...")
    partial: bool = _setting(False, "An empty cell is [a label that is not known](more-labels.md#gaps).", flag="")
    separator: str | None = _setting(
        None, "What joins [several true names](more-labels.md#several-true-names) in one cell.", flag="TEXT"
    )
    layout: str | None = _setting(
        None,
        "How [label folders](labels.md#folders) are named, such as `{split}/{object}___{state}`.",
        flag="PATTERN",
        changes="always",
    )
    images: str | None = _setting(
        None,
        "A folder in which the table's images are found by their name, with or without its extension.",
        flag="FOLDER",
        changes="always",
    )
    features: str | None = _setting(
        None,
        "A file of features, in place of images and a backbone. It is a benchmark's `*_featurers.t7`, or has [a "
        "row for each row of your table](other-inputs.md#features).",
        flag="FILE",
        changes="always",
    )
    skip_bad_rows: bool = _setting(
        False, "Leave out the rows that cannot be used and list them, in place of stopping.", flag="", changes="always"
    )
    split_seed: Count | None = _setting(
        None, "The seed that deals your labels into training, validation and test. By default it is `seed`."
    )
    split_from: str | None = _setting(None, "An earlier run whose split is kept.", flag="RUN", changes="always")


class KnowledgeSettings(Section):
    """What you know about the pairs.

    [Your own knowledge](graph-api.md#your-own-knowledge) explains what each model does with these.
    """

    vocabulary: tuple[tuple[str, ...], ...] = _setting(
        (),
        "A table of [names and combinations without photos](language.md#a-vocabulary). The run stores its rows.",
        flag="FILE",
    )
    related_states: tuple[tuple[str, ...], ...] = _setting(
        (), "Groups of states that belong together, and are joined in the graph."
    )
    related_objects: tuple[tuple[str, ...], ...] = _setting((), "The same for objects.")
    impossible: tuple[tuple[str, ...], ...] = _setting(
        (),
        "Pairs that are never predicted. With more factors each has a name for every factor, and `*` stands for any.",
    )
    prior: dict[str, dict[str, float]] = _setting(
        {},
        "Your own feasibility for unseen pairs, from -1 to 1: a mapping such as `{suede: {hat: 0.2}}`, or a CSV file.",
    )
    prior_weight: NonNegativeFloat = _setting(
        1.0, "How far the prior replaces the feasibility that the model learns, from 0 to 1."
    )


class EncoderSettings(Section):
    """Encoders."""

    backbone: str = _setting(
        "resnet18.a1_in1k", "The [network that turns an image or a text into features](backbones.md).", flag="NAME"
    )
    extra_backbone: str | None = _setting(
        None, "A second image backbone, which sees the same pixels, and whose features are added. Both stay frozen."
    )
    preprocessing: Literal["backbone", "paper", "whole"] = _setting(
        "backbone",
        "How the backbone sees an image. `backbone` is the resize and crop that its weights were trained with. "
        "`whole` stretches the whole image and crops nothing. `paper` resizes bilinearly to 256 pixels and crops "
        "the central 224. All three use the weights' own colour statistics.",
    )
    image_size: PositiveInt | None = _setting(
        None, "The side of the square that the backbone gets, by default its own. The resize is scaled with it."
    )
    pooled_layers: tuple[PositiveInt, ...] = _setting(
        (), "Layers of a transformers or timm backbone, counted from 1, whose mean patch is added to the features."
    )
    draft_jpegs: bool = _setting(False, "Decode large JPEGs [at a fraction of their size](backbones.md#photos).")
    extraction: Literal["auto", Extraction] = _setting(
        "exact",
        "`rotated-int8` and `int8` compute frozen features [with 8-bit numbers](backbones.md#extraction), which is "
        "quicker on a CPU. `auto` is `rotated-int8` there, and `exact` on a GPU or for a backbone that learns.",
    )
    finetune: bool = _setting(False, "Train the backbone too, on random crops and flips.", flag="")
    min_crop_area: Annotated[float, Range(0, 1, strict=True)] = _setting(
        0.08, "The smallest share of an image that a random crop may show."
    )
    words: tuple[str, ...] = _setting(
        (),
        "Where the [word vectors](training.md#word-vectors) come from. Repeat the flag to concatenate several sources.",
        flag="WORDS",
        changes="always",
    )
    prompts: dict[str, str] = _setting({}, "For a factor, the [sentence](language.md#prompts) that its names stand in.")
    aliases: dict[str, str] = _setting(
        {},
        "Plain words to look up in place of a name, such as `{Faux.Fur: fake fur}`. If a file of vectors has the "
        "very name, that entry comes first.",
    )


class OptimisationSettings(Section):
    """Optimisation.

    The optimiser is Adam.
    """

    epochs: PositiveInt = _setting(60, "The maximum number of epochs.", flag="N", changes="until tuning")
    patience: PositiveInt | None = _setting(
        None, "Stop after this many epochs without a better one.", flag="N", changes="until tuning"
    )
    converge: bool = _setting(
        False, "Stop once the learning rate has halved four times, and keep that epoch in place of the best one."
    )
    max_minutes: PositiveFloat | None = _setting(
        None,
        "Start no epoch of the first step after this much training time. The result then depends on the machine's"
        " speed.",
        changes="always",
    )
    seed: Count = _setting(0, "Decides the first weights, the order of the samples and the dropout.", flag="N")
    batch_size: PositiveInt = _setting(128, "The number of images in a step, over all processes together.")
    lr: PositiveFloat = _setting(5e-5, "The model's learning rate.")
    lr_half_life: PositiveInt | None = _setting(
        None, "The learning rates halve smoothly over this many steps, or over three epochs if that is longer."
    )
    backbone_lr: PositiveFloat = _setting(5e-6, "The learning rate of a fine-tuned backbone.")
    weight_decay: NonNegativeFloat = _setting(5e-5, "The L2 penalty on all weights.")


class TuningSettings(Section):
    """Tuning.

    The optimiser of [the tuned epochs](training.md#tuning-the-backbone) is AdamW. Its rates rise for the first 15% of
    the steps, and then fall to zero along a cosine.
    """

    tune_blocks: Count = _setting(0, "How many of the backbone's last blocks learn.", flag="N", changes="until tuning")
    tune_epochs: PositiveInt = _setting(2, "The number of tuned epochs.", changes="until tuning")
    tune_batch_size: PositiveInt = _setting(
        32, "The number of images in a step, over all processes together.", changes="until tuning"
    )
    tune_lr: PositiveFloat = _setting(4e-5, "The highest learning rate of the blocks.", changes="until tuning")
    tune_head_lr: PositiveFloat = _setting(
        3e-4, "The highest learning rate of the model while they learn.", changes="until tuning"
    )
    tune_patch_dropout: Rate = _setting(
        0.5,
        "The share of an image's patches that a training step leaves out, which saves as much time. Predictions "
        "use all. Blocks with rotary or relative positions, such as DINOv3's, always get all.",
        changes="until tuning",
    )


class ComputationSettings(Section):
    """Computation.

    These change how training computes, and except for `precision` not what it computes.
    [Performance](performance.md) explains the two paths.
    """

    device: str = _setting(
        "auto",
        "`cpu`, `cuda` or `cuda:N`. `auto` takes a [GPU](devices.md) if one is usable.",
        flag="DEVICE",
        changes="always",
    )
    path: ComputePath = _setting(
        "auto",
        "`factored` is the quick path, and `gcnconv` runs PyG's layers on the whole graph. `auto` takes the quick"
        " one wherever it is exact.",
        changes="always",
    )
    backend: Backend = _setting(
        "csr", "The sparse kernels of the `gcnconv` path: `csr`, `edge_index` or `torch_sparse`.", changes="always"
    )
    tile: PositiveInt | None = _setting(
        None,
        "How many pairs the factored loss handles at a time. By default it depends on the device.",
        changes="always",
    )
    memory_budget_mib: Count | None = _setting(
        None,
        "Memory for intermediate results that would otherwise be computed twice. By default it is 3,072, or a "
        "quarter of the device's if that is less.",
        changes="always",
    )
    precision: Precision = _setting("float32", "`float16` or `bfloat16` for the matrix products of a training step.")


SECTIONS = (
    TaskSettings,
    LabelSettings,
    KnowledgeSettings,
    EncoderSettings,
    OptimisationSettings,
    TuningSettings,
    ComputationSettings,
)
SETTINGS: dict[str, Setting] = {
    name: item
    for section in SECTIONS
    for name, field in section.model_fields.items()
    for item in field.metadata
    if isinstance(item, Setting)
}


@cache
def annotations(section: type[Section]) -> dict[str, Any]:
    return get_type_hints(section, include_extras=True)
