"""Graph encoders and scoring. Nothing here knows of images or files."""

from cocge_pyg.nn.adjacency import MeanAdjacency, mean_adjacency
from cocge_pyg.nn.embedder import GraphEmbedder
from cocge_pyg.nn.encoders import create_encoder, register_encoder
from cocge_pyg.nn.execution import Execution
from cocge_pyg.nn.gcn import GCNEncoder, MeanGCNConv
from cocge_pyg.nn.heads import block, frozen_head

__all__ = [
    "Execution",
    "GCNEncoder",
    "GraphEmbedder",
    "MeanAdjacency",
    "MeanGCNConv",
    "block",
    "create_encoder",
    "frozen_head",
    "mean_adjacency",
    "register_encoder",
]
