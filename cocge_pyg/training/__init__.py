"""A run, its optimisation loop, and training from tensors."""

from cocge_pyg._moved import forwarder

__getattr__ = forwarder(__name__)
