"""Load the transformers library's models quietly and whole, and say why one cannot be had."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cocge_pyg.errors import CocgeError, listing
from cocge_pyg.utils.file_kinds import wrong_kind

logger = logging.getLogger(__name__)

_NO_CONVERSION, _WEIGHTS = "DISABLE_SAFETENSORS_CONVERSION", "model.safetensors"


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Loading one tower of a model lists all the other's weights as unused."""
    from transformers.utils import logging as chatter

    verbosity, hides_bars = chatter.get_verbosity(), chatter.is_progress_bar_enabled() and not sys.stderr.isatty()
    chatter.set_verbosity_error()
    if hides_bars:
        chatter.disable_progress_bar()
    try:
        yield
    finally:
        chatter.set_verbosity(verbosity)
        if hides_bars:
            chatter.enable_progress_bar()


def announce_download(name: str) -> None:
    """Say how large a hub model's weights are, unless they are at hand. Loading it reports any failure."""
    import huggingface_hub as hub

    with suppress(Exception):
        if not (Path(name).is_dir() or hub.try_to_load_from_cache(name, _WEIGHTS)):
            size = hub.get_hf_file_metadata(hub.hf_hub_url(name, _WEIGHTS)).size or 0
            logger.info("Downloading %s, once: %s MB.", name, f"{size / 1e6:,.0f}")


def complete_model(model_class: Any, name: str | None, **arguments: object) -> Any:
    """The library fills missing weights with random ones, and only warns. A text model's pooler is not used."""
    if name:
        announce_download(name)
    with _without_conversion_request():
        # Left to itself, it would fetch and run GPU kernels from the hub.
        options = {"output_loading_info": True, "weights_only": True, "use_kernels": False}
        model, report = model_class.from_pretrained(name, **options, **arguments)
    unused = re.compile(r"num_batches_tracked$|^pooler\.")
    if missing := sorted(key for key in report["missing_keys"] if not unused.search(key)):
        raise CocgeError(f"{name or 'The backbone'} lacks the weights {listing(missing)}. Restore them from a copy.")
    return model.float().eval()


@contextmanager
def _without_conversion_request() -> Iterator[None]:
    """Given a repository with only .bin weights, the library would ask a bot to open a pull request on it."""
    before = os.environ.get(_NO_CONVERSION)
    os.environ[_NO_CONVERSION] = "true"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(_NO_CONVERSION, None)
        else:
            os.environ[_NO_CONVERSION] = before


def known_failure(name: str, error: BaseException) -> str | None:
    """The message for a model that has failed to load, if the cause is plainly not the network."""
    folder = Path(name).expanduser()
    for file in sorted(folder.iterdir()) if folder.is_dir() else ():
        is_part = file.suffix in (".json", ".safetensors", ".bin", ".model")
        if is_part and (other := wrong_kind(file, "a model's file", accept=["a zip archive"])):
            return other
    kinds = {type(cause).__name__ for cause in _causes(error)}
    if "GatedRepoError" in kinds:
        return (
            f"{name} is a gated model. Accept its terms on its page of the Hugging Face hub, "
            "and log in with `hf auth login` or set HF_TOKEN."
        )
    if "RepositoryNotFoundError" in kinds:
        return (
            f"{name} is neither a folder nor a model on the hub. Check the name, "
            "or for a private model log in with `hf auth login`."
        )
    if "UnpicklingError" in kinds:
        return f"The .bin weights of {name} hold more than tensors, and could run code. Choose another model."
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
