"""Load the transformers library's models quietly, and whole."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cocge_pyg.errors import CocgeError, listing


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Loading one tower of a model lists all the other's weights as unused."""
    from transformers.utils import logging

    verbosity, hides_bars = logging.get_verbosity(), logging.is_progress_bar_enabled() and not sys.stderr.isatty()
    logging.set_verbosity_error()
    if hides_bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if hides_bars:
            logging.enable_progress_bar()


def complete_model(model_class: Any, name: str | None, **arguments: object) -> Any:
    """The library fills missing weights with random ones, and only warns. A text model's pooler is not used."""
    model, report = model_class.from_pretrained(name, output_loading_info=True, **arguments)
    unused = re.compile(r"num_batches_tracked$|^pooler\.")
    if missing := sorted(key for key in report["missing_keys"] if not unused.search(key)):
        raise CocgeError(f"{name or 'The backbone'} lacks the weights {listing(missing)}. Restore them from a copy.")
    return model.float().eval()
