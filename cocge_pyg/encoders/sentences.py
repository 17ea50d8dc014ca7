"""Texts as features, by a transformer with the pooling that it was trained for."""

import inspect
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.data.digests import content_digest
from cocge_pyg.data.text import read_text
from cocge_pyg.encoders._shards import Shards
from cocge_pyg.encoders._transformers import hub_weights
from cocge_pyg.encoders.base import Encoder
from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.utils.distributed import ALONE, Team
from cocge_pyg.utils.hub import complete_model, known_failure, quiet_transformers
from cocge_pyg.utils.progress import shown_steps
from cocge_pyg.utils.storage import Record, cache_root, fingerprint, without_places

# A list, and no automatic choice: a stored description must not be able to name other code.
_CLASSES = {
    "bert": "BertModel",
    "distilbert": "DistilBertModel",
    "mpnet": "MPNetModel",
    "roberta": "RobertaModel",
    "xlm-roberta": "XLMRobertaModel",
}
_POOLINGS = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean"}
_MOST_TOKENS, _BATCH_SIZE, _SHARD_SIZE = 512, 64, 4096


class SentenceEncoder(Encoder):
    """``description`` and the tokenizer's JSON are enough to rebuild it, so a checkpoint needs no download."""

    input = "text"

    def __init__(self, model: Any, tokenizer: str, description: Record) -> None:
        from tokenizers import Tokenizer

        super().__init__()
        self.model, self.description, self._tokenizer_json = model, description, tokenizer
        self.width = model.config.hidden_size * len(description["pooling"])
        self.tokenizer = Tokenizer.from_str(tokenizer)
        self.tokenizer.enable_truncation(description["max_tokens"])
        self.tokenizer.enable_padding(pad_id=model.config.pad_token_id or 0)
        self.eval()

    @classmethod
    def load(cls, name: str) -> "SentenceEncoder":
        """From a hub name or a folder. A model that names no pooling gets the mean over its tokens."""
        import transformers

        place = str(folder) if (folder := Path(name).expanduser()).is_dir() else name
        try:
            with torch.random.fork_rng(devices=[]), quiet_transformers():
                config = transformers.PretrainedConfig.get_config_dict(place)[0]
                model = complete_model(_model_class(config.get("model_type")), place)
                tokenizer = transformers.AutoTokenizer.from_pretrained(place, trust_remote_code=False)
                recipe = _recipe(place, min(tokenizer.model_max_length, model.config.max_position_embeddings))
        except CocgeError:
            raise
        except Exception as error:  # The hub client raises many unrelated types.
            raise CocgeError(
                known_failure(name, error)
                or f"The text encoder {name!r} does not load ({reason(error)}). Check --backbone and the network."
            ) from error
        model.pooler = None
        arguments = {key: value for key, value in config.items() if key[0] != "_"}
        return cls(model, tokenizer.backend_tokenizer.to_str(), {"name": name, "text": arguments, **recipe})

    @classmethod
    def restore(cls, description: Record, weights: Mapping[str, Tensor]) -> "SentenceEncoder":
        model_class, state = _model_class(description["text"]["model_type"]), dict(weights)
        tokenizer, known = (
            state.pop("tokenizer").numpy().tobytes(),
            inspect.signature(model_class.config_class).parameters,
        )
        config = model_class.config_class(**{key: value for key, value in description["text"].items() if key in known})
        with torch.random.fork_rng(devices=[]), quiet_transformers():
            model = complete_model(model_class, None, config=config, state_dict=state)
        model.pooler = None
        return cls(model, tokenizer.decode(), description)

    @torch.no_grad()
    def forward(self, texts: Sequence[str]) -> Tensor:
        """``[N, width]``, on the CPU."""
        texts = [" ".join(text.split()) for text in texts]  # Some tokenizers take a no-break space for a word.
        rows = self.tokenizer.encode_batch([text.lower() if self.description["lower"] else text for text in texts])
        ids, mask = torch.tensor([(row.ids, row.attention_mask) for row in rows], device=self.model.device).unbind(1)
        tokens, mask = self.model(input_ids=ids, attention_mask=mask).last_hidden_state, mask[..., None]
        pooled = {
            "cls": tokens[:, 0],
            "max": tokens.masked_fill(mask == 0, -torch.inf).amax(dim=1),
            "mean": (tokens * mask).sum(dim=1) / mask.sum(dim=1),
        }
        features = torch.cat([pooled[kind] for kind in self.description["pooling"]], dim=1)
        return (F.normalize(features, dim=1) if self.description["normalise"] else features).cpu()

    def encode(self, inputs: Sequence[str], *, progress: bool = False, team: Team = ALONE) -> Tensor:
        keys = [content_digest(text.encode()) for text in inputs]
        with closing(Shards(cache_root(), self.fingerprint(), self.width)) as shards:
            found = {key: torch.tensor(row) for key, row in shards.find(keys)}
            # Texts of like length need little padding.
            texts = sorted(
                {text: key for text, key in zip(inputs, keys, strict=True) if key not in found}.items(),
                key=lambda item: len(item[0]),
            )
            parts = [texts[at : at + _SHARD_SIZE] for at in range(0, len(texts), _SHARD_SIZE)]
            for part in shown_steps(parts, "features", len(parts), bar=progress):
                new, rows = [key for _, key in part], self.read([text for text, _ in part], 0)[0]
                shards.add(new, rows)
                found |= zip(new, rows, strict=True)
        return torch.stack([found[key] for key in keys])

    def each(self, inputs: str | Iterable[str]) -> Iterator[str]:
        for text in [inputs] if isinstance(inputs, str | Path) else inputs:
            if not isinstance(text, str) or not text.strip():
                raise CocgeError(f"This model was trained on texts, and {text!r:.80} is none. Give texts with words.")
            yield text

    def in_files(self, paths: Sequence[Path]) -> Iterator[str]:
        return (line.strip() for path in paths for line in read_text(path).split("\n") if line.strip())

    def read(self, inputs: Sequence[str], start: int) -> tuple[Tensor, dict[int, str]]:
        return torch.cat([self(inputs[at : at + _BATCH_SIZE]) for at in range(0, len(inputs), _BATCH_SIZE)]), {}

    def fingerprint(self) -> str:
        return fingerprint(self.weights(), self.description | {"name": None})

    def describe(self) -> Record:
        return without_places(self.description, ["name"])

    def weights(self, prefix: str = "") -> dict[str, Tensor]:
        tokenizer = torch.frombuffer(bytearray(self._tokenizer_json.encode()), dtype=torch.uint8)
        return {prefix + name: value for name, value in (hub_weights(self.model) | {"tokenizer": tokenizer}).items()}


def _model_class(model_type: str | None) -> Any:
    import transformers

    if model_type not in _CLASSES:
        raise CocgeError(f"A {model_type!r} model cannot encode texts. Give --backbone one of {', '.join(_CLASSES)}.")
    return getattr(transformers, _CLASSES[model_type])


def _recipe(place: str, most_tokens: int) -> Record:
    """What the files of a sentence-transformers model say about the steps around the network."""
    steps = {step["type"].rpartition(".")[2]: step["path"] for step in _json(place, "modules.json") or ()}
    modes = _json(place, f"{steps['Pooling']}/config.json") if "Pooling" in steps else {"pooling_mode": "mean"}
    chosen = [key.removeprefix("pooling_mode_") for key, on in modes.items() if key.startswith("pooling_mode_") and on]
    pooling = sorted(_POOLINGS.get(mode, mode) for mode in chosen) or [modes["pooling_mode"]]
    if others := (steps.keys() - {"Transformer", "Pooling", "Normalize"}) | (set(pooling) - {*_POOLINGS.values()}):
        raise CocgeError(f"{place} needs the step {min(others)}. Choose another --backbone, or give its --features.")
    limits = _json(place, "sentence_bert_config.json") or {}
    return {
        "pooling": pooling,
        "normalise": "Normalize" in steps,
        "lower": bool(limits.get("do_lower_case")),
        "max_tokens": limits.get("max_seq_length") or min(most_tokens, _MOST_TOKENS),
    }


def _json(place: str, file: str) -> Any:
    from transformers.utils import cached_file

    path = cached_file(place, file, _raise_exceptions_for_missing_entries=False)
    return path and json.loads(Path(path).read_bytes())
