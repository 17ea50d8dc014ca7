"""Phrases as vectors: by a sentence encoder, or by the text tower of SigLIP or CLIP."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.utils.hub import complete_model, known_failure, quiet_transformers

_TOWERS = {"clip": "CLIPTextModelWithProjection", "siglip": "SiglipTextModel"}


def names_text_tower(name: str) -> bool:
    """As :func:`has_text_tower`, but a hub's model is known by its name, so that no network is needed."""
    if (folder := Path(name).expanduser()).is_dir():
        return has_text_tower(str(folder))
    return bool(re.fullmatch(r"(?!timm/|torchvision/)[\w.-]+/[\w.-]*(siglip|clip)[\w.-]*", name, re.IGNORECASE))


def has_text_tower(name: str) -> bool:
    import transformers

    try:
        return transformers.PretrainedConfig.get_config_dict(name)[0].get("model_type") in _TOWERS
    except (OSError, ValueError):
        return False


class TextEncoder:
    """A hub name or a folder. A tower gives its own embedding, any other model the mean over the tokens."""

    def __init__(self, name: str) -> None:
        import transformers

        self.name = name
        try:
            with torch.random.fork_rng(devices=[]), quiet_transformers():
                config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
                self._kind, self._is_tower = config.model_type, config.model_type in _TOWERS
                if hasattr(config, "projection_dim") and self._is_tower:
                    config.text_config.projection_dim = config.projection_dim
                loader = getattr(transformers, _TOWERS.get(self._kind, "AutoModel"))
                options = {"config": config.text_config} if self._is_tower else {"trust_remote_code": False}
                model = complete_model(loader, name, **options)
                self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except CocgeError:
            raise
        except Exception as error:  # The hub client raises many unrelated types.
            raise CocgeError(
                known_failure(name, error)
                or f"{name!r} is neither a file of word vectors nor a text encoder that loads ({reason(error)}). "
                "Check the name and the network, or give a file or a folder with --words."
            ) from error
        self._model: Any = model.get_encoder() if config.is_encoder_decoder else model

    def to(self, device: torch.device) -> "TextEncoder":
        self._model.to(device)
        return self

    def check_readable(self, phrases: Sequence[str]) -> None:
        special, rows = set(self._tokenizer.all_special_ids), self._tokenizer(list(phrases))["input_ids"]
        if unreadable := sorted({phrase for phrase, row in zip(phrases, rows, strict=True) if set(row) <= special}):
            raise CocgeError(
                f"{self.name} has no tokens for {', '.join(map(repr, unreadable))}. "
                "Use a multilingual encoder with --words, or give plain words in the setting aliases."
            )

    @torch.no_grad()
    def __call__(self, phrases: Sequence[str]) -> Tensor:
        """``[N, F]``. More than one phrase at a time needs a tokenizer that can pad."""
        if self._kind == "siglip":  # It was trained on unmasked padding, and reads its embedding off the last place.
            length = self._model.config.max_position_embeddings
            # As in its training; SigLIP 2's tokenizer leaves that to us.
            lower = [phrase.lower() for phrase in phrases]
            tokens = self._tokenizer(lower, padding="max_length", max_length=length, truncation=True)
            pooled: Tensor = self._model(torch.tensor(tokens["input_ids"], device=self._model.device)).pooler_output
            return pooled
        most = self._model.config.max_position_embeddings if self._is_tower else None
        tokens = self._tokenizer(
            list(phrases), return_tensors="pt", padding=len(phrases) > 1, truncation=True, max_length=most
        )
        ids, mask = (tokens[key].to(self._model.device) for key in ("input_ids", "attention_mask"))
        output = self._model(input_ids=ids, attention_mask=mask)
        vectors: Tensor = (
            output.text_embeds
            if self._is_tower
            else (output.last_hidden_state * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
        )
        return vectors
