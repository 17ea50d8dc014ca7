import pytest
import torch
import torch_geometric.typing
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.nn import GCNConv

from cocge_pyg import CocgeError, GCNEncoder, build_graph
from cocge_pyg.nn import mean_adjacency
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
