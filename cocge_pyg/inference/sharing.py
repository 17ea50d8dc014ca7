"""Models on the Hugging Face hub."""

import json
import logging
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.store.checkpoint import MODEL_FILE, Checkpoint
from cocge_pyg.utils.hub import known_failure

logger = logging.getLogger(__name__)

_CARD = """---
library_name: cocge_pyg
tags: [compositional-zero-shot-learning]
---

# {title}

This model gives one name from each of the lists below, also in combinations that its training did not show.

```python
from cocge_pyg import Predictor

predictor = Predictor.load("{name}")
```

## Accuracy

{accuracy}

## Names

```json
{names}
```
"""


def located(run: str | Path) -> Path:
    """A path; or for ``owner/name``, that model's file from the hub.

    If the owner is a folder here, a mistyped run is likelier, and must not fetch a stranger's model.
    """
    import huggingface_hub as hub

    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name := Path(run).as_posix()) or Path(run).parent.exists():
        return Path(run)
    try:
        file = hub.hf_hub_download(name, MODEL_FILE)
    except Exception as error:  # The hub client raises many unrelated types.
        missing = f"{name} is missing here, and the hub does not give it ({reason(error)}). Check the path or the name."
        raise CocgeError(known_failure(name, error) or missing) from error
    logger.info("Using %s from the Hugging Face hub.", name)
    return Path(file)


def push(checkpoint: Checkpoint, name: str, private: bool) -> str:
    """The model and its card, in one commit."""
    import huggingface_hub as hub

    with TemporaryDirectory() as folder:
        checkpoint.save(Path(folder, MODEL_FILE))
        try:
            api = hub.HfApi()
            address = api.create_repo(name, private=private, exist_ok=True)
            card = hub.CommitOperationAdd("README.md", model_card(checkpoint, address.repo_id).encode())
            model = hub.CommitOperationAdd(MODEL_FILE, Path(folder, MODEL_FILE))
            api.create_commit(address.repo_id, [model, card], commit_message="Upload a cocge_pyg model")
        except Exception as error:
            cure = "Check the name, and log in with `hf auth login` or set HF_TOKEN."
            raise CocgeError(f"Cannot push to {name} ({reason(error)}). {cure}") from error
    return str(address)


def model_card(checkpoint: Checkpoint, name: str) -> str:
    """The users' words stand only in JSON, where no Markdown can come of them."""
    accuracy = "It has not been measured."
    if found := checkpoint.accuracy:
        method = {"val": "validation samples", "test": "test samples"}.get(found["measured_on"])
        accuracy = (
            f"All names are right for {found['percent']:.1f}% of {found['samples']:,} "
            f"{method or 'samples under cross-validation'} (95% interval: {found['low']:.1f} to {found['high']:.1f}). "
            f"Each alone, in the order of the lists: {', '.join(f'{value:.1f}%' for value in found['by_factor'])}."
        )
    names = json.dumps(dict(zip(checkpoint.factors, checkpoint.space.names, strict=True)), indent=1, ensure_ascii=False)
    return _CARD.format(title=name.rpartition("/")[2], name=name, accuracy=accuracy, names=names)
