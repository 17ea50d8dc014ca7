"""Models by name, and their settings."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_type_hints

from torch import Tensor

from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.errors import CocgeError, unknown
from cocge_pyg.models.base import CompositionModel
from cocge_pyg.utils.plugins import constructing, how_to_add, installed_names, is_outside, load_installed
from cocge_pyg.utils.typed import coerce, storable

Builder = Callable[..., CompositionModel]
B = TypeVar("B", bound=Builder)

ENTRY_POINTS = "cocge_pyg.models"

_BUILDERS: dict[str, Builder] = {}
_TRAINING_DEFAULTS: dict[str, dict[str, object]] = {}


def register_model(name: str, **training_defaults: object) -> Callable[[B], B]:
    """A decorator that makes a :class:`CompositionModel` available as ``--model name``.

    Args:
        name: What runs and the command line call the model.
        training_defaults: General settings, such as ``lr``, that the method wants other defaults for. They hold
            under every preset, unless the preset has values for this very model.
    """

    def register(builder: B) -> B:
        if name in _BUILDERS:
            raise CocgeError(f"A model named {name!r} is already registered. Choose another name.")
        _BUILDERS[name], _TRAINING_DEFAULTS[name] = builder, training_defaults
        return builder

    return register


def list_models() -> list[str]:
    """The names of the registered models, and of those that installed packages offer."""
    return sorted(_BUILDERS.keys() | installed_names(ENTRY_POINTS))


def builder_of(name: str) -> Builder:
    """An installed package is imported only when its model is asked for."""
    if name not in _BUILDERS and (offered := load_installed(ENTRY_POINTS, name)) is not None and name not in _BUILDERS:
        if not callable(offered):
            raise CocgeError(
                f"The entry point {name!r} of {ENTRY_POINTS} registers no model of that name. "
                "Let it name the model's class, as in 'package.module:Class'."
            )
        register_model(name)(offered)
    if name not in _BUILDERS:
        raise CocgeError(f"{unknown('model', name, list_models())} {how_to_add(ENTRY_POINTS)}")
    return _BUILDERS[name]


def takes_any_labels(name: str) -> bool:
    """Whether the model takes three or more factors, gaps and several true names."""
    return bool(getattr(builder_of(name), "takes_any_labels", False))


def training_defaults(name: str) -> dict[str, object]:
    builder_of(name)
    return dict(_TRAINING_DEFAULTS[name])


def model_options(name: str, given: Mapping[str, object] | None = None) -> dict[str, Any]:
    """All of a model's settings, which are the keyword-only arguments of its constructor.

    Args:
        name: A registered model.
        given: Values that replace the defaults, after they have been checked against the arguments' annotations.
    """
    builder = builder_of(name)
    with constructing(f"the model {name!r}", builder):
        function = inspect.getattr_static(builder, "__init__") if isinstance(builder, type) else builder
        hints = get_type_hints(function, include_extras=True)
    parameters = inspect.signature(builder).parameters.values()
    options = {option.name: option.default for option in parameters if option.kind is option.KEYWORD_ONLY}
    for key, value in (given or {}).items():
        if key not in options:
            raise CocgeError(unknown(f"setting of {name}", key, options))
        if value is not options[key] and not _is_stored_default(key, value, options[key]):
            options[key] = coerce(key, value, hints.get(key) or _implied_type(options[key], value))
    return options


def _is_stored_default(key: str, value: object, default: object) -> bool:
    """A default holds whatever its annotation says, as in ``limit: float = math.inf`` or ``suffix: str = ""``."""
    return isinstance(default, int | float | str) and repr(value) == repr(storable(key, default))


def _implied_type(default: object, value: object) -> Any:
    """Text for an argument without an annotation is read as what its default is."""
    implied = {bool: bool, int: int | float, float: float}
    return implied.get(type(default), Any) if isinstance(value, str) else Any


def create_model(
    name: str,
    space: CompositionSpace,
    state_features: Tensor,
    object_features: Tensor,
    feature_dim: int,
    finetune: bool = False,
    **options: object,
) -> CompositionModel:
    """Build a registered model.

    Args:
        name: One of :func:`list_models`.
        space: The names and the pairs.
        state_features, object_features: Word vectors ``[S, F]`` and ``[O, F]``, in the order of the space's names.
            The rows of any further factors follow those of the objects.
        feature_dim: The width of the image features.
        finetune: Whether the backbone that gives those features is trained too.
        options: The model's own settings; see :func:`model_options`.
    """
    builder, checked = builder_of(name), model_options(name, options)
    with constructing(f"the model {name!r}", builder):
        model = builder(space, state_features, object_features, feature_dim, finetune, **checked)
    if not isinstance(model, CompositionModel):
        raise CocgeError(f"The model {name!r} is a {type(model).__name__}. Derive it from CompositionModel.")
    return model


def load_weights(name: str, model: CompositionModel, weights: Mapping[str, Tensor]) -> None:
    """Weights that do not fit a user's model mean that its code has changed, and not that their file is damaged."""
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        if not is_outside(builder_of(name)):
            raise
        misfit = " ".join(str(error).partition("\n")[2].split()).rstrip(". ")
        raise CocgeError(
            f"Its weights do not fit the model {name!r} ({misfit:.200}). Import the code that it was trained with."
        ) from error
