"""The public names, signatures, settings and flags, read from the code.

``python -m tests.release.reference`` writes the reference pages again.
"""

import argparse
import dataclasses
import enum
import inspect
import re
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

from cocge_pyg import cli
from cocge_pyg.config.sections import SECTIONS, SETTINGS
from cocge_pyg.models import CompositionModel

DOCS = Path(__file__).parents[2] / "docs"
_BELOW = ("datasets", "models", "models.parts", "nn", "scripting", "captioning", "cli")
MODULES = ("cocge_pyg", *(f"cocge_pyg.{name}" for name in _BELOW))
# Other modules of the package need these, and users do not.
INTERNAL = {
    "Checkpoint": {"untrained", "backbone", "encoder", "calibration", "for_share", "feasibilities"},
    "CoCGE": {"learns_feasibility", "loss_pairs"},
    "CaptionConfig": {"from_record"},
    "Config": {
        "to_record",
        "from_record",
        "seed_of_split",
        "execution",
        "knowledge",
        "label_form",
        "frozen",
        "model_post_init",
        "factor_names",
    },
    "Dataset": {
        "folder",
        "filled_split",
        "describe_splits",
        "describe_names",
        "merged",
        "locate",
        "whole_space",
        "name_on_disk",
    }
    | {
        "learnt_splits",
        "rows",
        "mapped",
        "encoded",
        "beyond_pairs",
        "reads_files",
        "inputs",
        "as_dealt",
        "with_vocabulary",
        "seen_pairs",
    },
    "Audit": {"image_folder", "column", "form"},
    "Suggestions": {"config", "image_folder", "names"},
    "Split": {"subset"},
    "Candidates": {"prepared"},
    "CompositionSpace": {"between"},
    "PriorTree": {"of", "scaled", "scores", "log_total", "log_marginals", "best"},
    "Predictor": {"sides", "given", "answers", "kind"},
    "Backbone": {"parts", "cached_reader"},
    "GraphEmbedder": {"is_factored"},
    "GraphModel": {"loss_pairs"},
    "Execution": {"team", "half_dtype", "budget_bytes"},
    "Inspection": {"dataset"},
    "update_from": {"team"},
}
MADE_FOR_YOU = {"Predictions", "Suggestions", "Checkpoint", "Describer"}
INTRODUCTION = """# API reference

<!-- Written from the code by: python -m tests.release.reference -->

The names on this page, the [settings](settings.md), the commands with their flags, and the
[stored formats](formats.md) keep working in every later release. Everything else is private, with or without an
underscore. `help(name)` gives the arguments' shapes and meanings, and `cocge COMMAND --help` the flags'.
"""
SETTINGS_INTRODUCTION = """# Settings

<!-- Written from the code by: python -m tests.release.reference -->

[Training](training.md#settings) says how to give a setting, and [Methods](methods.md) lists each model's own. The
column *May change* says when a resumed run takes another value. A preset replaces several of these defaults.
"""


def signature(item):
    hidden = {"self", "cls", *INTERNAL.get(item.__name__, ())}
    kept = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(item).parameters.values()
        if parameter.name not in hidden
    ]
    return str(inspect.Signature(kept)).replace("<factory>", "{}")


def members(cls):
    """Its own methods and properties, less those that only fill in a base class's."""
    for name, member in vars(cls).items():
        inherited = any(hasattr(base, name) for base in cls.__mro__[1:]) and name != "forward"
        generated = name in ("collect", "propagate")  # PyG adds these to a layer on its first use.
        if not (generated or name.startswith("_") or inherited or name in INTERNAL.get(cls.__name__, ())):
            if isinstance(member, property | cached_property):
                yield name, member
            elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
                yield name + signature(getattr(cls, name)), getattr(cls, name)


def attributes(cls):
    """Those that its docstring lists. A dataclass's are in its signature."""
    listed = "" if dataclasses.is_dataclass(cls) else inspect.cleandoc(cls.__doc__ or "").partition("Attributes:")[2]
    for names, text in re.findall(r"^    (\w[\w, ]*): (.*(?:\n        .*)*)", listed.split("\n\n")[0], re.MULTILINE):
        yield names, SimpleNamespace(__doc__=text)


def entries(name, item):
    """Lines of ``(text, object)``: the name itself, then its members."""
    if not inspect.isclass(item):
        return [(name + signature(item), item)]
    if issubclass(item, enum.Enum):
        return [(name, item), *((f"{name}.{member.name} = {member.value}", None) for member in item)]
    if issubclass(item, Exception):
        return [(f"{name}({item.__base__.__name__})", item)]
    head = name if name in MADE_FOR_YOU else name + signature(item)
    if name in MADE_FOR_YOU and dataclasses.is_dataclass(item):
        head += f": {', '.join(f.name for f in dataclasses.fields(item) if f.name not in INTERNAL[name])}"
    named = [*attributes(item), *members(item)]
    return [(head, item), *((f"{name}.{text}", member) for text, member in named)]


def exports():
    for module in map(import_module, MODULES):
        yield module.__name__, {name: getattr(module, name) for name in module.__all__}


def commands(parser):
    """Each command with its arguments, their choices and their defaults."""
    parts = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from commands(command)
        elif action.dest != "help":
            text = "/".join(action.option_strings) or action.metavar + "..." * (action.nargs == "+")
            if action.option_strings and action.nargs != 0:
                text += f" {'|'.join(action.choices) if action.choices else action.metavar or action.dest.upper()}"
                text += f" (default {action.default})" if action.default not in (None, []) else ""
            parts.append(text if action.required else f"[{text}]")
    if parts:
        yield " ".join([parser.prog, *parts])


def summary(item):
    text = (item and (vars(item).get("__doc__") if inspect.isclass(item) else item.__doc__)) or ""
    if inspect.isclass(item) and text.startswith(f"{item.__name__}("):  # A dataclass's made-up one.
        return ""
    return re.sub(r":\w+:`", "`", " ".join(text.split("\n\n")[0].split())).replace("``", "`")


def reference():
    parts, described = [INTRODUCTION], set()
    for module, items in exports():
        lines = [f"## `{module}`", ""]
        for name, item in items.items():
            if item in described:
                lines.append(f"- `{name}`: as above.")
            elif (
                inspect.isclass(item)
                and issubclass(item, CompositionModel)
                and name not in ("CoCGE", "CompositionModel", "GraphModel")
            ):
                lines.append(f"- `{name}`: a `CompositionModel`, with [its settings](methods.md).")
            else:
                for index, (text, member) in enumerate(entries(name, item)):
                    if index == 0 and name.endswith("Config"):
                        text = f"{name}(**settings)"
                    said = summary(member)
                    if text.endswith(".forward(data)"):
                        continue
                    lines.append(f"{'  ' * (index > 0)}- `{text}`{': ' * bool(said)}{said}")
            described.add(item)
        parts.append("\n".join([*lines, ""]))
    return "\n".join([*parts, "## Commands", "", "```", *commands(cli._parser()), "```", ""])


def settings():
    lines = [SETTINGS_INTRODUCTION]
    for section in SECTIONS:
        title, _, text = inspect.getdoc(section).partition("\n\n")
        lines += [f"## {title.rstrip('.')}", "", *([text, ""] if text else [])]
        lines += ["| Setting | Default | Flag | May change | Meaning |", "|---|---|---|---|---|"]
        for name, field in section.model_fields.items():
            about, default = SETTINGS[name], "no" if field.default is False else field.default
            shown = f"`{default}`" if default or default == 0 else ""
            flag = "" if about.flag is None else f"`--{name.replace('_', '-')}`"
            lines.append(f"| `{name}` | {shown} | {flag} | {about.changes.replace('never', '')} | {about.meaning} |")
        lines.append("")
    return "\n".join(lines)


PAGES = {DOCS / "api.md": reference, DOCS / "settings.md": settings}

if __name__ == "__main__":
    for path, write in PAGES.items():
        path.write_text(write(), encoding="utf-8")
