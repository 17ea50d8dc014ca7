"""Graph encoders and scoring. Nothing here knows of images or files."""

from cocge_pyg.nn.adjacency import MeanAdjacency, mean_adjacency
from cocge_pyg.nn.encoders import register_encoder
from cocge_pyg.nn.execution import Execution
from cocge_pyg.nn.gcn import GCNEncoder, MeanGCNConv

__all__ = [
    "Execution",
    "GCNEncoder",
    "MeanAdjacency",
    "MeanGCNConv",
    "mean_adjacency",
    "register_encoder",
]
