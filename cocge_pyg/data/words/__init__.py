"""From names to word vectors."""

from cocge_pyg._moved import forwarder

__getattr__ = forwarder(__name__)
