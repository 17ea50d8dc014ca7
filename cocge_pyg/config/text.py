"""Settings as people write them: in a YAML or JSON file, or after ``--set``."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from cocge_pyg.data.text import clean_name, read_text
from cocge_pyg.errors import CocgeError

SETTINGS_WITH_LABELS = {"related_states", "related_objects", "prior", "impossible", "aliases"}

# A whole quoted value or name. Those in straight quotes are matched so that what they hold stays as it is.
_QUOTED = re.compile(
    r"""(?P<before>(?:^|[\[{,:]|-[ ])[ ]*)
    (?: "(?:[^"\\\n]|\\.)*" | '(?:[^'\n]|'')*'
      | [\u201c\u201d\u201e](?P<double>[^\u201c\u201d\n]*)[\u201c\u201d]
      | [\u2018\u201a](?P<single>[^\u2018\n]*?)[\u2018\u2019] )
    (?=[ ]*(?:[\]},:\#]|$))""",
    re.MULTILINE | re.VERBOSE,
)


class _TextLoader(yaml.BaseLoader):
    """Reads every value as text, and refuses a name that would silently replace an earlier one."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = set()
        for key, _ in node.value:
            if str(key.value) in names:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            names.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_settings(path: Path) -> dict[str, tuple[Any, int]]:
    """A YAML or JSON file's settings, each with its line. Values stay text until their setting's type is known."""
    text = _as_yaml(read_text(path))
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
            # YAML reads a lone bar as the start of a long text, which would leave the setting empty.
            if isinstance(value_node, yaml.ScalarNode) and value_node.style in ("|", ">") and not value_node.value:
                raise CocgeError(f"{path}, line {line}: YAML needs quotes here. Write {key}: '{value_node.style}'.")
            settings[key] = _value_of(key, _TextLoader("").construct_document(value_node)), line
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else str(path)
        problem = getattr(error, "problem", None) or "unreadable"
        raise CocgeError(f"{where}: not valid YAML ({problem}). Write one 'name: value' a line.") from error
    return settings


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read settings as ``--set`` does, for :meth:`Config.create`.

    Args:
        assignments: Texts like ``lr=1e-4``. A value that starts with a bracket or a brace is a YAML list or mapping.
    """
    settings = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise CocgeError(f"--set {assignment} has no value. Write it like --set lr=1e-4.")
        try:
            nested = value.lstrip().startswith(("[", "{"))
            name = setting_name(name)
            settings[name] = _value_of(name, yaml.load(_as_yaml(value), _TextLoader)) if nested else value
        except (yaml.YAMLError, RecursionError) as error:
            raise CocgeError(f"--set {assignment:.80} is not valid YAML. Write [a, b] or {{a: b}}.") from error
    return settings


def _value_of(name: str, value: Any) -> Any:
    """Labels get the accents and spaces that they get in a table. A lone text may be a path, and stays."""
    return _cleaned(value) if name in SETTINGS_WITH_LABELS and not isinstance(value, str) else value


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {clean_name(key): _cleaned(item) for key, item in value.items()}
    return [*map(_cleaned, value)] if isinstance(value, list) else clean_name(value)


def _as_yaml(text: str) -> str:
    """A word processor's curly quotes around a value become straight. One inside a label is part of the label."""

    def straight(quoted: re.Match[str]) -> str:
        if quoted["single"] is not None:
            return quoted["before"] + "'" + quoted["single"].replace("'", "''") + "'"
        return quoted[0] if quoted["double"] is None else f'{quoted["before"]}"{quoted["double"]}"'

    return _QUOTED.sub(straight, text.replace("\N{NO-BREAK SPACE}", " ").expandtabs(2))


def setting_name(text: str) -> str:
    """``Batch-Size`` -> ``batch_size``."""
    return "_".join(text.lower().replace("-", " ").split())
