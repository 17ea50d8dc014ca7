"""Compositional zero-shot learning with Co-CGE, on PyTorch Geometric."""

import warnings

import lazy_loader

__version__ = "0.3.0"

# Names load on first use, so that `cocge --help` need not wait for torch.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("captioning", "cli", "datasets", "models", "nn", "scripting")]

# Importing PyG calls it, and our users can do nothing about that.
warnings.filterwarnings("ignore", r".*torch\.jit\.script. is deprecated")
