"""Graph encoders by name. All but ``gcn`` run on the whole graph, since the factored algebra is that encoder's own."""

from collections.abc import Callable
from typing import TypeVar

from torch import Tensor, nn
from torch_geometric.nn import GATConv, GCN2Conv, GraphConv
from torch_geometric.utils import remove_self_loops

from cocge_pyg.errors import CocgeError, unknown
from cocge_pyg.nn.adjacency import mean_adjacency
from cocge_pyg.nn.dropout import Dropout
from cocge_pyg.nn.gcn import GCNEncoder
from cocge_pyg.utils.plugins import constructing, how_to_add, installed_names, load_installed

EncoderBuilder = Callable[[int, int, int, float], nn.Module]
B = TypeVar("B", bound=EncoderBuilder)

ENTRY_POINTS = "cocge_pyg.encoders"

_BUILDERS: dict[str, EncoderBuilder] = {}


def register_encoder(name: str) -> Callable[[B], B]:
    """A decorator that makes an encoder available as the setting ``encoder=name``.

    It is built from ``(in_channels, hidden_channels, out_channels, hidden_dropout)``, and called with ``x [N, F]``,
    ``edge_index [2, E]`` and the raw weights ``[E]``. The edges include self-loops, and none has weight 0.
    """

    def register(builder: B) -> B:
        if name in _BUILDERS:
            raise CocgeError(f"An encoder named {name!r} is already registered. Choose another name.")
        _BUILDERS[name] = builder
        return builder

    return register


def is_known(name: str) -> bool:
    return name in _BUILDERS or name in installed_names(ENTRY_POINTS)


def builder_of(name: str) -> EncoderBuilder:
    """An installed package is imported only when its encoder is asked for."""
    if name not in _BUILDERS and callable(offered := load_installed(ENTRY_POINTS, name)):
        _BUILDERS.setdefault(name, offered)
    if name not in _BUILDERS:
        raise CocgeError(f"{unknown('encoder', name, _BUILDERS)} {how_to_add(ENTRY_POINTS)}")
    return _BUILDERS[name]


def create_encoder(name: str, in_channels: int, hidden: int, out_channels: int, hidden_dropout: float) -> nn.Module:
    """Build a registered graph encoder, such as ``gcn``, ``gcnii``, ``sage`` or ``gat``.

    Args:
        name: The name that it was registered under.
        in_channels, hidden, out_channels: The widths of the word vectors, of the hidden layer and of the embeddings.
        hidden_dropout: The dropout rate on the hidden layer.
    """
    builder = builder_of(name)
    with constructing(f"the encoder {name!r}", builder):
        return builder(in_channels, hidden, out_channels, hidden_dropout)


@register_encoder("gcn")
def _gcn(in_channels: int, hidden: int, out_channels: int, hidden_dropout: float) -> nn.Module:
    return GCNEncoder(in_channels, hidden, out_channels, hidden_dropout=hidden_dropout, normalize=False)


@register_encoder("gcnii")
class _GCNII(nn.Module):
    """Chen et al., ICML 2020: four layers with an initial residual and an identity mapping, on Eq. 2's mean."""

    def __init__(self, in_channels: int, hidden: int, out_channels: int, hidden_dropout: float) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(in_channels, hidden), nn.Linear(hidden, out_channels)
        self.convs = nn.ModuleList(GCN2Conv(hidden, 0.1, 0.5, layer, normalize=False) for layer in range(1, 5))
        self.dropout = Dropout(hidden_dropout)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        weight = mean_adjacency(edge_index, edge_weight, len(x), "edge_index").weight
        x = initial = self.first(x).relu()
        for conv in self.convs:
            x = conv(self.dropout(x), initial, edge_index, weight).relu()
        z: Tensor = self.last(self.dropout(x))
        return z


@register_encoder("sage")
class _GraphSAGE(nn.Module):
    """Hamilton et al., NeurIPS 2017, with a weighted mean. ``SAGEConv`` would drop the weights."""

    def __init__(self, in_channels: int, hidden: int, out_channels: int, hidden_dropout: float) -> None:
        super().__init__()
        self.conv1, self.conv2 = GraphConv(in_channels, hidden), GraphConv(hidden, out_channels)
        self.dropout = Dropout(hidden_dropout)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        edge_index, edge_weight = remove_self_loops(edge_index, edge_weight)
        weight = mean_adjacency(edge_index, edge_weight, len(x), "edge_index").weight
        z: Tensor = self.conv2(self.dropout(self.conv1(x, edge_index, weight).relu()), edge_index, weight)
        return z


@register_encoder("gat")
class _GAT(nn.Module):
    """Velickovic et al., ICLR 2018, with one head. An edge's weight is a feature of its attention."""

    def __init__(self, in_channels: int, hidden: int, out_channels: int, hidden_dropout: float) -> None:
        super().__init__()
        self.conv1 = GATConv(in_channels, hidden, add_self_loops=False, edge_dim=1)
        self.conv2 = GATConv(hidden, out_channels, add_self_loops=False, edge_dim=1)
        self.dropout = Dropout(hidden_dropout)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        z: Tensor = self.conv2(self.dropout(self.conv1(x, edge_index, edge_weight).relu()), edge_index, edge_weight)
        return z
