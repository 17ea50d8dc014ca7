"""Assembling and storing a run."""

from cocge_pyg._moved import forwarder

__getattr__ = forwarder(__name__)
