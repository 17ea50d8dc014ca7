"""One typed, validated description of a run."""

import os
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import fields
from importlib import resources
from inspect import Parameter
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field

from cocge_pyg.config.prior_file import read_prior
from cocge_pyg.config.sections import (
    SETTINGS,
    ComputationSettings,
    EncoderSettings,
    KnowledgeSettings,
    LabelSettings,
    OptimisationSettings,
    TaskSettings,
    TuningSettings,
)
from cocge_pyg.config.vocabulary_file import read_vocabulary
from cocge_pyg.core.knowledge import Knowledge
from cocge_pyg.data.cells import LabelForm
from cocge_pyg.data.label_tables import wanted_columns
from cocge_pyg.data.words.lookup import DEFAULT_TEXT_ENCODER
from cocge_pyg.data.words.text_encoders import names_text_tower
from cocge_pyg.errors import CocgeError, unknown
from cocge_pyg.models.registry import builder_of, model_options, training_defaults
from cocge_pyg.nn.execution import Execution
from cocge_pyg.utils.choices import InputKind
from cocge_pyg.utils.distributed import ALONE, Team
from cocge_pyg.utils.plugins import is_outside
from cocge_pyg.utils.typed import (
    check_stored_names,
    coerce,
    storable,
)

OWN_DATA_PRESET = "best"
PLACES = ("features", "images", "split_from")
# These may also be names on a model hub.
PATH_SETTINGS = (*PLACES, "backbone", "extra_backbone", "words")

_CHANGED_IN_PRESETS = ("model", "backbone", "draft_jpegs", "from_language", "head_layers")
_DEFAULT_MODEL = TaskSettings.model_fields["model"].default
_PRESETS = resources.files("cocge_pyg.config") / "presets"


class Config(
    ComputationSettings,
    TuningSettings,
    OptimisationSettings,
    EncoderSettings,
    KnowledgeSettings,
    LabelSettings,
    TaskSettings,
):
    """The settings of a run; ``docs/settings.md`` explains each. Build one with :meth:`create`.

    The constructor takes values as they are given, with no preset and without a model's own training defaults.
    ``options`` holds the model's settings, defaults included, so that a later release's cannot change a stored run.
    """

    options: dict[str, Any] = Field(default_factory=dict)

    _preset: str | None = None
    # Whether nobody has named a preset or a model.
    _left_to_defaults: bool = False
    # What the user has set, unless the config was stored.
    _given: dict[str, object] | None = None

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        values, self._given = vars(self), settings
        self._left_to_defaults = not settings.keys() & {"model", "options"}
        values["options"] = model_options(self.model, self.options)
        for name in (name for name, value in self.options.items() if value is Parameter.empty):
            raise CocgeError(f"The setting {name} of {self.model} has no default. Give it one in the constructor.")
        for name in "columns", "factors":
            if len(values[name]) == 1:
                values[name] = tuple(values[name][0].split(","))
        if len(self.factors) == 1:
            raise CocgeError(
                f"The only factor is {self.factors[0]!r}. Name two or more, such as colour,article,gender."
            )
        self.execution()
        if self.converge and not self.lr_half_life:
            raise CocgeError("converge needs a learning rate that decays. Set lr_half_life, or converge=false.")
        if self.features and self.features.lower().endswith((".npy", ".safetensors", ".parquet")):
            values["input"] = "features"
        if self.input == "text" and (self.features or self.finetune or self.tune_blocks or "int8" in self.extraction):
            raise CocgeError("Texts are encoded frozen and exactly. Leave out --features, any tuning, and extraction.")
        if self.features and self.finetune:
            raise CocgeError("A feature file has no backbone to fine-tune. Leave out --features or --finetune.")
        if "int8" in self.extraction and (self.finetune or self.tune_blocks):
            raise CocgeError("A backbone cannot learn in int8. Leave out the tuning, or set extraction=exact.")
        if self.extra_backbone and (self.finetune or self.tune_blocks):
            raise CocgeError("Two backbones stay frozen. Add --set extra_backbone=, or leave out the tuning.")
        if self.tune_blocks:
            self._check_tuning()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self._values() == other._values()

    @property
    def preset(self) -> str | None:
        """The one that the settings started from."""
        return self._preset

    def _check_tuning(self) -> None:
        obstacles = {
            "--finetune, which trains all blocks": self.finetune,
            "--features, which has no backbone": self.features,
        }
        for obstacle in filter(obstacles.get, obstacles):
            raise CocgeError(f"tune_blocks does not go with {obstacle}. Leave that out, or use --tune-blocks 0.")

    @classmethod
    def create(cls, preset: str | None = None, **settings: object) -> "Config":
        """The defaults, replaced by a preset's values, then by ``settings``.

        What a model has registered, such as its learning rate, gives way only to a preset's values for that model.

        Args:
            preset: ``best``, which the command line takes for your own labels; ``fast``, with a smaller encoder;
                ``accurate``, which costs more; ``ut-zappos``, ``mit-states`` or ``cgqa`` for the paper's
                settings; or ``none``.
            settings: General ones, or the model's own. Text is read as on the command line.
        """
        left_to_defaults = preset is None and "model" not in settings
        preset = coerce("preset", preset, str | None)
        general = {} if preset is None else _read_preset(preset)
        by_backbone, by_model = general.pop("backbones", {}), general.pop("models", {})
        language = general.pop("language", {})
        model = coerce("model", settings.get("model", general.pop("model", _DEFAULT_MODEL)), str)
        registered = training_defaults(model)
        if coerce("input", settings.get("input", "image"), InputKind) == "text":
            general["backbone"] = DEFAULT_TEXT_ENCODER
        chosen = general | registered | settings
        base = cls(model=model).updated(**{key: chosen[key] for key in ("world", "backbone") if key in chosen})
        base = base.updated(
            **general
            | next((view for name, view in by_backbone.items() if name in base.backbone), {})
            | registered
            | by_model.get(model, {})
            | by_model.get(f"{model}/{base.world}", {})
            | (language.get(model, {}) if _starts_from_language(base, settings) else {})
        )
        if base.world == "closed":  # Its listed pairs are known to occur.
            base = base.updated(hard_mask=False)
        base._preset = preset
        base._left_to_defaults = left_to_defaults
        base._given = {}
        return base.updated(**settings)

    def updated(self, **settings: object) -> "Config":
        """A copy with other ``settings``. Another model starts from its own options; the general settings stay.

        What a preset holds for one model or one backbone follows them only in :meth:`create`.
        """
        if coerce("preset", settings.pop("preset", self.preset), str | None) != self.preset:
            raise CocgeError("A preset sets many values at once. Start from it with Config.create(preset).")
        model = coerce("model", settings.get("model", self.model), str)
        options = dict(self.options) if model == self.model else model_options(model)
        # A user's model keeps its options' names, whatever general settings are added.
        general = SETTINGS.keys() - options.keys()
        for key in settings.keys() - general - options.keys():
            raise CocgeError(unknown("setting", key, general | options.keys()))
        options |= {key: value for key, value in settings.items() if key not in general}
        changes = {key: settings[key] for key in general & settings.keys()}
        # The values are kept and not the path, so that a stored run never depends on the file.
        if isinstance(changes.get("prior"), str | os.PathLike):
            file = coerce("prior", changes["prior"], str | None)
            changes["prior"] = read_prior(Path(file).expanduser()) if file else {}
        listed = changes.pop("vocabulary") if isinstance(changes.get("vocabulary"), str | os.PathLike) else None
        config = Config.from_record(self._values() | changes | {"options": options})
        if listed is not None:
            file = coerce("vocabulary", listed, str | None)
            config = config.updated(
                vocabulary=read_vocabulary(Path(file).expanduser(), config.factor_names()) if file else ()
            )
        config._left_to_defaults = self._left_to_defaults and "model" not in settings
        config._given = None if self._given is None else self._given | settings
        return config

    def to_dict(self) -> dict[str, Any]:
        """All settings side by side, as :meth:`create` and a configuration file take them."""
        general = self.to_record()
        options = general.pop("options")
        return {**general, **options}

    def to_record(self) -> dict[str, Any]:
        """As it is stored, with the model's options apart."""
        options = {name: storable(name, value) for name, value in self.options.items()}
        return deepcopy(self._values() | {"options": options})

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Config":
        """A setting that the record lacks is newer than it, and its default must mean what was done before."""
        check_stored_names(record, [*SETTINGS, "preset", "options"])
        _check_stored_options(record.get("model", _DEFAULT_MODEL), record.get("options", {}))
        config = cls(**{name: value for name, value in record.items() if name != "preset"})
        config._preset = record.get("preset")
        config._left_to_defaults, config._given = False, None
        return config

    def _values(self) -> dict[str, Any]:
        return {"preset": self.preset, **vars(self)}

    @property
    def seed_of_split(self) -> int:
        return self.seed if self.split_seed is None else self.split_seed

    def knowledge(self) -> Knowledge:
        return Knowledge(**{item.name: getattr(self, item.name) for item in fields(Knowledge)})

    def frozen(self) -> "Config":
        return Config.from_record(self._values() | {"finetune": False, "tune_blocks": 0})

    def factor_names(self) -> tuple[str, ...]:
        return tuple(wanted_columns(self.columns, self.label_form())[0][1:-2])

    def label_form(self) -> LabelForm:
        known = frozenset(name.casefold() for row in self.vocabulary for name in row[:-1])
        return LabelForm(self.factors, self.partial, self.separator, self.input, self.features, self.layout, known)

    def execution(self, team: Team = ALONE) -> Execution:
        return Execution(
            path=self.path,
            backend=self.backend,
            tile=self.tile,
            memory_budget_mib=self.memory_budget_mib,
            precision=self.precision,
            team=team,
        )


def _starts_from_language(base: Config, settings: Mapping[str, object]) -> bool:
    """Whether the model can, the encoder has a text tower, and the user has asked for nothing else."""
    if "from_language" not in base.options:
        return False
    asked = base.updated(
        **{name: settings[name] for name in ("input", "features", "words", "finetune") if name in settings}
    )
    if "from_language" in settings:
        return bool(coerce("from_language", settings["from_language"], bool))
    is_plain = asked.input == "image" and not (asked.features or asked.words or asked.finetune)
    return is_plain and names_text_tower(base.backbone)


def with_model_of(started: Config, config: Config) -> Config:
    """Some of a preset's values have changed between releases. A run that it ``started`` keeps its own.

    Other differences stay, and are refused later: the caller may be about to take another run's figures for its own.
    """
    if (given := config._given) is None or config.preset != started.preset:
        return config
    old, new = started.to_dict(), config.to_dict()
    own = {name: old[name] for name in _CHANGED_IN_PRESETS if name in old and name not in given}
    if any(new.get(name) != value for name, value in own.items()) and config.preset:
        own = own if given.get("model", started.model) == started.model else {}
        config = Config.create(config.preset, **own, **given)
    forms = started.options.get("dropout_on"), config.options.get("dropout_on")
    if "dropout_on" not in given and forms == ("primitives", "prefer-nodes"):
        config = config.updated(dropout_on="primitives")
    return config


def for_own_labels(config: Config) -> Config:
    """Settings that name no preset, no model and none of a model's options start from the command line's preset."""
    given = config._given or {}
    is_chosen = not config._left_to_defaults or given.keys() & config.options.keys()
    return config if is_chosen else Config.create(OWN_DATA_PRESET, **{k: v for k, v in given.items() if k != "preset"})


def _check_stored_options(model: str, stored: Mapping[str, Any]) -> None:
    known = model_options(model)
    if not is_outside(builder_of(model)):
        check_stored_names(stored, known)
    for name in sorted(stored.keys() - known.keys()):
        raise CocgeError(
            f"It has the setting {name!r}, which the model {model!r} now lacks. "
            "Import the code that it was trained with."
        )


def list_presets() -> list[str]:
    return sorted(item.name.removesuffix(".yaml") for item in _PRESETS.iterdir() if item.name.endswith(".yaml"))


def _read_preset(name: str) -> dict[str, Any]:
    """General settings, and under ``backbones`` and ``models`` those that hold only for one.

    Those under ``language`` hold where a model can start from text vectors. A backbone's key is any part of its
    name, so that a copy in a folder is known too.
    """
    if name not in list_presets():
        raise CocgeError(unknown("preset", name, list_presets()))
    preset = dict(yaml.safe_load((_PRESETS / f"{name}.yaml").read_text(encoding="utf-8")))
    base = _read_preset(preset.pop("extends")) if "extends" in preset else {}
    inherited, own = base.get("language", {}), preset.get("language", {})
    language = {model: inherited.get(model, {}) | own.get(model, {}) for model in inherited | own}
    return base | preset | {"language": language}
