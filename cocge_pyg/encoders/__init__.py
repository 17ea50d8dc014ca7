"""Image encoders by name or folder, each with the preprocessing that its weights expect."""

from cocge_pyg.encoders.backbone import Backbone, load_backbone

__all__ = ["Backbone", "load_backbone"]
