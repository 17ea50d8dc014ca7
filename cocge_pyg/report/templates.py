"""Fill a page's template. Whatever a user wrote stays text."""

from pathlib import Path

import jinja2

from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.file_kinds import is_our_page
from cocge_pyg.utils.storage import write_atomically


def check_page(path: Path, command: str) -> None:
    if path.is_file() and not is_our_page(path, command):
        raise CocgeError(f"{path} exists, and cocge {command} did not write it. Move it, or choose another --out.")


def write_page(path: Path, template: str, **content: object) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["grouped"] = "{:,}".format
    page = templates.get_template(template).render(content)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page.encode(errors="replace"))
