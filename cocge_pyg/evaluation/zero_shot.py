"""A vision-language model with no training, under the same evaluator."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.config.settings import Config
from cocge_pyg.core.metrics import CompositionMetric
from cocge_pyg.data.sources import DataSource
from cocge_pyg.data.words.lookup import plain_phrase
from cocge_pyg.data.words.text_encoders import TextEncoder, has_text_tower
from cocge_pyg.errors import CocgeError
from cocge_pyg.evaluation.of_run import Evaluation
from cocge_pyg.inference.answering import candidates_for
from cocge_pyg.tasks.inputs import check_images_exist, split_inputs
from cocge_pyg.tasks.preparation import configured_backbone
from cocge_pyg.tasks.reading import open_dataset
from cocge_pyg.utils.devices import choose_device
from cocge_pyg.utils.distributed import Team

DEFAULT_PROMPT = "a photo of {state} {object}."
_PROMPTS_AT_ONCE = 32


@torch.no_grad()
def evaluate_zero_shot(
    data: DataSource,
    config: Config,
    *,
    split: str = "test",
    topk: int = 1,
    prompt: str = DEFAULT_PROMPT,
    progress: bool = False,
) -> Evaluation:
    """Score each pair by the cosine between the image and its ``prompt``. The training pairs only say what is seen.

    Args:
        data: Labelled images in any form that training takes. They may have labels that no training image has.
        config: Its ``backbone`` is a SigLIP or a CLIP, whose text tower reads the names or their ``aliases``.
        split: ``train``, ``val`` or ``test``.
        topk: An answer is right if the label is among this many best pairs.
        prompt: The text of a pair, with ``{state}`` and ``{object}`` where its names go.
        progress: Show a progress bar while the images are encoded.
    """
    if "{state}" not in prompt or "{object}" not in prompt:
        raise CocgeError(f"The prompt {prompt!r} needs {{state}} and {{object}}. Write it like {DEFAULT_PROMPT!r}.")
    team, dataset = Team(device=choose_device(config.device)), open_dataset(data, config, new_names=True)
    if unusual := dataset.beyond_pairs(dataset.filled_split(split)):
        raise CocgeError(f"zero-shot takes one state and one object for each image, and these labels have {unusual}.")
    part, space = dataset.filled_split(split), dataset.whole_space("open")
    if not dataset.reads_files:
        raise CocgeError("A zero-shot model needs the images themselves. Leave out the features, or the texts.")
    check_images_exist(dataset, [part])
    view = "backbone" if config.preprocessing == "paper" else config.preprocessing
    backbone = configured_backbone(config.updated(pooled_layers=(), extra_backbone=None, preprocessing=view)).to(
        team.device
    )
    if backbone.architecture["library"] != "transformers" or not has_text_tower(config.backbone):
        raise CocgeError(f"{config.backbone} has no text tower. Give a SigLIP or a CLIP with --backbone.")
    encoder = TextEncoder(config.backbone).to(team.device)
    phrases = {name: plain_phrase(name, config.aliases) for name in (*space.states, *space.objects)}
    encoder.check_readable(list(phrases.values()))
    inputs = split_inputs(dataset, part, backbone, config.frozen(), team, progress)
    images = F.normalize(inputs.all_features(), dim=1)

    def texts(ids: Tensor) -> Tensor:
        pairs = space.decode(ids)
        return encoder([prompt.replace("{state}", phrases[s]).replace("{object}", phrases[o]) for s, o in pairs])

    def score(ids: Tensor) -> Tensor:
        return images @ F.normalize(torch.cat([texts(block) for block in ids.cpu().split(_PROMPTS_AT_ONCE)]), dim=1).T

    candidates = candidates_for(space, part, config.world).without(config.knowledge().ruled_out(space)).mask()
    metric = CompositionMetric(space, candidates, topk=topk)
    metric.update_from(score, space.encode(part.labels).to(team.device))
    return Evaluation(
        metrics=metric.compute(),
        model=config.backbone,
        split=split,
        world=config.world,
        candidates=int(candidates.sum()),
        factors=dataset.factors,
    )
