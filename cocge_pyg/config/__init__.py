"""Settings and presets."""

from cocge_pyg._moved import forwarder

__getattr__ = forwarder(__name__)
