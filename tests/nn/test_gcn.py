import pytest
import torch
import torch_geometric.typing
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.nn import GCNConv, SAGEConv, to_hetero
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import to_dense_adj

from cocge_pyg import CocgeError, GCNEncoder, build_graph, to_heterogeneous
from cocge_pyg.nn import MeanGCNConv, mean_adjacency
from cocge_pyg.nn.dropout import dropout
from tests import dense
from tests.helpers import make_space, make_words, random_rho, spaces

HAS_SPARSE = torch_geometric.typing.WITH_TORCH_SPARSE
BACKENDS = [
    "csr",
    "edge_index",
    pytest.param("torch_sparse", marks=pytest.mark.skipif(not HAS_SPARSE, reason="needs torch-sparse")),
]


@pytest.mark.parametrize("backend", BACKENDS)
@given(space=spaces(), hidden=st.sampled_from([3, 8]))
def test_the_stack_equals_dense_matrices(backend, space, hidden):
    rho = random_rho(space)
    graph = build_graph(space, *make_words(space), rho)
    encoder = GCNEncoder(5, hidden, 6).double()
    actual = encoder(graph.x, mean_adjacency(graph.edge_index, graph.edge_attr, graph.num_nodes, backend))
    expected = dense.encode(encoder, graph.x, dense.adjacency(space, rho))
    assert_close(actual, expected)
    weights, direction = list(encoder.parameters()), torch.randn_like(expected)
    assert_close(torch.autograd.grad(actual, weights, direction), torch.autograd.grad(expected, weights, direction))


def test_a_layer_equals_pygs_own_forward_on_normalised_weights():
    space = make_space()
    graph = build_graph(space, *make_words(space), random_rho(space))
    layer = GCNEncoder(5, 8, 6).double().conv1
    mean = mean_adjacency(graph.edge_index, graph.edge_attr, graph.num_nodes, "edge_index")
    assert_close(layer(graph.x, mean), GCNConv.forward(layer, graph.x, mean.edges, mean.weight))


def test_raw_edge_weights_can_be_learnt():
    space = make_space(2, 3)
    graph = build_graph(space, *make_words(space))
    encoder = GCNEncoder(5, 4, 3).double()
    assert torch.autograd.gradcheck(lambda w: encoder(graph.x, graph.edge_index, w), graph.edge_attr.requires_grad_())


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [None, torch.sparse_csr, torch.sparse_coo])
@pytest.mark.parametrize("make", [lambda: GCNEncoder(5, 8, 6), lambda: MeanGCNConv(5, 3), lambda: MeanGCNConv(5, 8)])
def test_every_form_of_the_edges_gives_the_same(make, layout):
    space = make_space()
    graph, module = build_graph(space, *make_words(space), random_rho(space)), make().double()
    expected = module(graph.x, mean_adjacency(graph.edge_index, graph.edge_attr, graph.num_nodes))
    adj_t = ToSparseTensor("edge_attr", layout=layout)(graph).adj_t
    assert_close(module(graph.x, adj_t), expected)
    assert_close(module(graph.x, edge_index=graph.edge_index, edge_weight=graph.edge_attr), expected)
    assert_close(module(graph.x, EdgeIndex(graph.edge_index), graph.edge_attr), expected)
    for edges, cause in [
        ((adj_t, graph.edge_attr), "holds its own weights"),
        ((graph.edge_index[:, 1:], graph.edge_attr), "one for each edge"),
        ((to_dense_adj(graph.edge_index)[0],), "Give edge_index"),
    ]:
        with pytest.raises(CocgeError, match=cause):
            module(graph.x, *edges)


class OneLayer(torch.nn.Module):
    def __init__(self, weighted):
        super().__init__()
        self.conv, self.weighted = MeanGCNConv(5, 3) if weighted else SAGEConv(5, 3), weighted

    def forward(self, x, edge_index, edge_weight):
        return self.conv(x, edge_index, edge_weight) if self.weighted else self.conv(x, edge_index)


def test_to_hetero_takes_the_graph_and_the_layer_and_the_encoder_says_why_not():
    space = make_space()
    graph = to_heterogeneous(build_graph(space, *make_words(space), random_rho(space)))
    inputs = graph.x_dict, graph.edge_index_dict, graph.edge_attr_dict
    assert to_hetero(OneLayer(weighted=False), graph.metadata()).double()(*inputs)["composition"].shape == (12, 3)
    model = to_hetero(OneLayer(weighted=True), graph.metadata()).double()
    expected = dict.fromkeys(graph.node_types, 0)
    for relation, store in graph.edge_items():
        matrix = torch.zeros(store.size(), dtype=torch.float64).index_put_(tuple(store.edge_index), store.edge_attr).T
        conv, mean = model.conv["__".join(relation)], (matrix / matrix.sum(1, keepdim=True)).nan_to_num(0)
        expected[relation[2]] += conv.lin(mean @ graph[relation[0]].x) + conv.bias
    assert_close(model(*inputs), expected)
    with pytest.raises(CocgeError, match="cannot split it by relation"):
        to_hetero(GCNEncoder(5, 8, 6), graph.metadata())


def test_a_missing_back_end_names_its_cure(monkeypatch):
    monkeypatch.setattr(torch_geometric.typing, "WITH_TORCH_SPARSE", False)
    with pytest.raises(CocgeError, match="environment.yml"):
        mean_adjacency(torch.zeros(2, 1, dtype=torch.long), torch.ones(1), 1, "torch_sparse")


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_has_the_distribution_of_pytorchs(rate):
    x = torch.ones(100_001, 4, requires_grad=True)
    y = dropout(x, rate)
    assert_close((y == 0).float().mean(dim=0), torch.full((4,), rate), atol=0.006, rtol=0)
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-3)
    assert_close(torch.corrcoef(y.detach().T), torch.eye(4), atol=0.015, rtol=0)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)
    assert dropout(x, rate, training=False) is x
