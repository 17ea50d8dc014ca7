"""The image encoders of the torchvision library."""

from torch import nn

from cocge_pyg.encoders._pretrained import Pretrained, checked_arguments, download_failed
from cocge_pyg.errors import CocgeError
from cocge_pyg.pixels.views import Preprocessing
from cocge_pyg.utils.storage import Record


def load(name: str) -> Pretrained:
    from torchvision import models

    model_name, _, tag = name.partition(".")
    try:
        weights = models.get_model_weights(model_name)[tag or "DEFAULT"]
    except (ValueError, KeyError) as error:
        raise CocgeError(
            f"Unknown backbone 'torchvision/{name}'. Write it like torchvision/resnet18.IMAGENET1K_V1."
        ) from error
    # These two rescale their input, but only when built with pretrained weights.
    arguments = {"transform_input": True, "init_weights": False} if model_name in ("googlenet", "inception_v3") else {}
    architecture = {"library": "torchvision", "name": model_name, "arguments": arguments}
    network = untrained(architecture)
    try:
        state = weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
    except Exception as error:
        raise download_failed(f"torchvision/{name}", error) from error
    # Only the classifier, which was cut off, may be left over.
    if network.load_state_dict(state, strict=False).missing_keys:
        raise CocgeError(f"torchvision/{name} stores its weights under old names. Use timm's {model_name}.tv_in1k.")
    view = weights.transforms()
    own = Preprocessing(view.resize_size[0], view.crop_size[0], view.interpolation.value, (*view.mean,), (*view.std,))
    return Pretrained(network, architecture, own)


def untrained(architecture: Record) -> nn.Module:
    from torchvision import models

    name = architecture["name"]
    network: nn.Module = models.get_model(name, **checked_arguments(architecture))
    linear = [key for key, module in network.named_modules() if isinstance(module, nn.Linear)]
    if not linear:
        raise CocgeError(f"torchvision/{name} has no linear classifier to take features from. Choose another backbone.")
    parent, _, child = linear[-1].rpartition(".")
    setattr(network.get_submodule(parent), child, nn.Identity())
    return network
