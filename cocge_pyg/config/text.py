"""Settings as people write them: in a YAML or JSON file, or after ``--set``."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from cocge_pyg.data.text import read_text
from cocge_pyg.errors import CocgeError


def read_settings(path: Path) -> dict[str, tuple[Any, int]]:
    """A YAML or JSON file's settings, each with its line. Values stay text until their setting's type is known."""
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ").expandtabs(2)
    text = text.translate(str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''"))
    try:
        root = yaml.compose(text, Loader=yaml.BaseLoader)
        if root is not None and not isinstance(root, yaml.MappingNode):
            raise CocgeError(
                f"{path}, line {root.start_mark.line + 1}: expected settings. Write one 'name: value' a line."
            )
        settings: dict[str, tuple[Any, int]] = {}
        for key_node, value_node in root.value if root else []:
            key, line = setting_name(str(key_node.value)), key_node.start_mark.line + 1
            if key in settings:
                raise CocgeError(f"{path}, lines {settings[key][1]} and {line}: {key} is set twice. Keep one.")
            settings[key] = yaml.BaseLoader("").construct_document(value_node), line
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else str(path)
        problem = getattr(error, "problem", None) or "unreadable"
        raise CocgeError(f"{where}: not valid YAML ({problem}). Write one 'name: value' a line.") from error
    return settings


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """The values of ``--set NAME=VALUE``. One that starts with a bracket or a brace is a YAML list or mapping."""
    settings = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise CocgeError(f"--set {assignment} has no value. Write it like --set lr=1e-4.")
        try:
            nested = value.lstrip().startswith(("[", "{"))
            settings[setting_name(name)] = yaml.load(value, yaml.BaseLoader) if nested else value
        except (yaml.YAMLError, RecursionError) as error:
            raise CocgeError(f"--set {assignment:.80} is not valid YAML. Write [a, b] or {{a: b}}.") from error
    return settings


def setting_name(text: str) -> str:
    """``Batch-Size`` -> ``batch_size``."""
    return "_".join(text.lower().replace("-", " ").split())
