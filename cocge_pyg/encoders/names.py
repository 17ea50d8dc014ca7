"""Names as the text vectors of a vision-language backbone. Its text tower is loaded only for those that are new."""

from collections.abc import Mapping, Sequence
from contextlib import closing

import torch
from torch import Tensor

from cocge_pyg.data.digests import content_digest
from cocge_pyg.data.words.lookup import plain_phrase
from cocge_pyg.data.words.text_encoders import TextEncoder
from cocge_pyg.encoders._shards import Shards
from cocge_pyg.encoders.backbone import Backbone
from cocge_pyg.errors import CocgeError, unknown
from cocge_pyg.utils.storage import cache_root

# The second factor is the thing itself, and the others describe it.
_OBJECT_PROMPT, _OTHER_PROMPT = "a photo of a {}.", "a photo of a {} object."
_PROMPTS_AT_ONCE = 32


def prompts_of(
    names: Sequence[Sequence[str]], factors: Sequence[str], templates: Mapping[str, str], aliases: Mapping[str, str]
) -> list[str]:
    """For each factor's ``names`` in turn. ``templates`` are the user's, by factor."""
    for factor, template in templates.items():
        if factor not in factors:
            raise CocgeError(unknown("factor in prompts", factor, factors))
        if "{}" not in template:
            raise CocgeError(f"The prompt {template!r} has no {{}} for the name. Write it like {_OBJECT_PROMPT!r}.")
    return [
        templates.get(factor, _OBJECT_PROMPT if side == 1 else _OTHER_PROMPT).replace("{}", plain_phrase(name, aliases))
        for side, (factor, own) in enumerate(zip(factors, names, strict=True))
        for name in own
    ]


def text_vectors(prompts: Sequence[str], backbone: Backbone, source: str) -> Tensor:
    """``[N, D]``, by the text tower of the model ``source``, which ``backbone`` is from."""
    backbone = backbone.parts[0]
    arguments = backbone.architecture.get("arguments", {})
    if backbone.architecture["name"] not in ("siglip_vision_model", "clip_vision_model"):
        raise CocgeError(f"{backbone.name} has no text tower. Give a SigLIP or a CLIP, or set from_language=false.")
    width = arguments["projection_dim" if backbone.architecture["name"].startswith("clip") else "hidden_size"]
    keys = {prompt: content_digest(prompt.encode()) for prompt in prompts}
    with closing(Shards(cache_root(), f"{backbone.fingerprint()}-texts", width)) as shards:
        found = {key: torch.tensor(row) for key, row in shards.find(list(keys.values()))}
        if new := [prompt for prompt, key in keys.items() if key not in found]:
            tower = TextEncoder(source)
            rows = torch.cat([tower(new[at : at + _PROMPTS_AT_ONCE]) for at in range(0, len(new), _PROMPTS_AT_ONCE)])
            shards.add([keys[prompt] for prompt in new], rows)
            found |= zip(map(keys.__getitem__, new), rows, strict=True)
    return torch.stack([found[keys[prompt]] for prompt in prompts])
