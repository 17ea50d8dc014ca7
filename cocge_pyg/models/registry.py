"""Models by name, and their settings."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_type_hints

from torch import Tensor

from cocge_pyg._utils.typed import coerce
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.errors import CocgeError, unknown
from cocge_pyg.models.base import CompositionModel

Builder = Callable[..., CompositionModel]
B = TypeVar("B", bound=Builder)

_BUILDERS: dict[str, Builder] = {}
_TRAINING_DEFAULTS: dict[str, dict[str, object]] = {}


def register_model(name: str, **training_defaults: object) -> Callable[[B], B]:
    """A decorator that makes a :class:`CompositionModel` available as ``--model name``.

    ``training_defaults`` are general settings, such as ``lr``, that the method wants other defaults for.
    """

    def register(builder: B) -> B:
        if name in _BUILDERS:
            raise CocgeError(f"A model named {name!r} is already registered. Choose another name.")
        _BUILDERS[name], _TRAINING_DEFAULTS[name] = builder, training_defaults
        return builder

    return register


def list_models() -> list[str]:
    """The registered names."""
    return sorted(_BUILDERS)


def training_defaults(name: str) -> dict[str, object]:
    return dict(_TRAINING_DEFAULTS[name])


def model_options(name: str, given: Mapping[str, object] | None = None) -> dict[str, Any]:
    """All of a model's settings: its defaults, replaced by the ``given`` ones after checking them."""
    if name not in _BUILDERS:
        raise CocgeError(unknown("model", name, _BUILDERS))
    builder = _BUILDERS[name]
    hints = get_type_hints(
        inspect.getattr_static(builder, "__init__") if isinstance(builder, type) else builder, include_extras=True
    )
    parameters = inspect.signature(builder).parameters.values()
    options = {option.name: option.default for option in parameters if option.kind is option.KEYWORD_ONLY}
    for key, value in (given or {}).items():
        if key not in options:
            raise CocgeError(unknown(f"setting of {name}", key, options))
        options[key] = coerce(key, value, hints.get(key, Any))
    return options


def create_model(
    name: str,
    space: CompositionSpace,
    state_features: Tensor,
    object_features: Tensor,
    feature_dim: int,
    finetune: bool = False,
    **options: object,
) -> CompositionModel:
    """Build a registered model from word vectors ``[S, F]`` and ``[O, F]`` and the width of the image features."""
    checked = model_options(name, options)
    return _BUILDERS[name](space, state_features, object_features, feature_dim, finetune, **checked)
