"""The import paths of release 0.1.0, and where their modules are now."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_PLACES = {
    "_hub": "_utils.hub",
    "_run_files": "runs.files",
    "_seeding": "_utils.seeding",
    "_storage": "_utils.storage",
    "_tables": "_utils.tables",
    "_typed": "_utils.typed",
    "calibration": "inference.calibration",
    "checkpoint": "runs.checkpoint",
    "config": "config.settings",
    "data.fasttext": "data.words.fasttext",
    "data.text_encoders": "data.words.text_encoders",
    "data.vector_files": "data.words.vector_files",
    "data.words": "data.words.lookup",
    "demo": "training.demo",
    "distributed": "_utils.distributed",
    "evaluation": "evaluation.of_run",
    "extension": "inference.extension",
    "features": "backbones.features",
    "fitting": "training.from_tensors",
    "graph": "core.graph",
    "inputs": "runs.inputs",
    "inspection": "runs.inspection",
    "knowledge": "core.knowledge",
    "masking": "core.masking",
    "memory": "nn.memory",
    "metrics": "core.metrics",
    "predictor": "inference.predictor",
    "preparation": "runs.preparation",
    "queries": "inference.queries",
    "rho": "core.rho",
    "runs": "runs.folder",
    "score_file": "evaluation.score_file",
    "settings_text": "config.text",
    "space": "core.space",
    "topk": "core.topk",
    "trainer": "training.optimisation",
    "training": "training.run",
    "zero_shot": "evaluation.zero_shot",
}
MOVED = {f"cocge_pyg.{old}": f"cocge_pyg.{new}" for old, new in _PLACES.items()}


class AliasImporter(MetaPathFinder, Loader):
    """Answers an old path with the moved module itself. It goes last in ``sys.meta_path``, so a real file wins."""

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


def forwarder(package: str) -> Callable[[str], Any]:
    """The ``__getattr__`` of a folder that has taken the name of an old module."""

    def forward(name: str) -> Any:
        # "from package import submodule" asks here first, and must not import the old module's new home.
        if name.startswith("__") or find_spec(f"{package}.{name}"):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(MOVED[package]), name)

    return forward
