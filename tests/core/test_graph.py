import pytest
import torch
from hypothesis import given
from torch.testing import assert_close
from torch_geometric.nn import SAGEConv
from torch_geometric.transforms import RemoveSelfLoops
from torch_geometric.utils import to_dense_adj

from cocge_pyg import ApplyFeasibility, CocgeError, EdgeType, EdgeWeights, NodeType, build_graph
from tests import dense
from tests.helpers import make_space, make_words, random_rho, spaces


@given(spaces())
def test_the_graph_is_that_of_the_equations(space):
    words = make_words(space)
    for rho in None, random_rho(space):
        graph = build_graph(space, *words, rho)
        assert graph.validate()
        assert_close(graph.x, dense.inputs(space, *words))
        assert_close(to_dense_adj(graph.edge_index, edge_attr=graph.edge_attr)[0].T, dense.adjacency(space, rho))


def test_a_new_rho_changes_only_the_weights_of_a_copy():
    space = make_space()
    graph = build_graph(space, *make_words(space))
    weighted = ApplyFeasibility(random_rho(space))(graph)
    assert (graph.edge_attr == 1).all()
    assert not (weighted.edge_attr == 1).all()
    assert weighted.edge_index is graph.edge_index
    assert weighted.x is graph.x


def test_types_name_the_ends_of_each_edge():
    space = make_space()
    graph = build_graph(space, *make_words(space))
    assert graph.node_type.bincount().tolist() == [3, 4, 12]
    ends = (graph.node_type == NodeType.COMPOSITION)[graph.edge_index].T
    for kind, expected in [
        (EdgeType.PRIMITIVE_TO_COMPOSITION, [False, True]),
        (EdgeType.PRIMITIVE_TO_PRIMITIVE, [False, False]),
        (EdgeType.COMPOSITION_TO_PRIMITIVE, [True, False]),
    ]:
        assert ends[graph.edge_type == kind].tolist() == [expected] * 24


def test_each_family_of_edges_has_its_own_switch():
    space = make_space()
    weights = EdgeWeights(
        primitive_to_primitive="zero",
        composition_to_primitive="one",
        primitive_to_composition="rho",
        composition_self_loop=False,
    )
    graph = ApplyFeasibility(torch.full(space.shape, 0.25), weights)(build_graph(space, *make_words(space)))
    by_type = [graph.edge_attr[graph.edge_type == kind].tolist() for kind in EdgeType]
    assert by_type == [[1] * 7 + [0] * 12, [0.25] * 24, [0] * 24, [1] * 24, []]


def test_pyg_layers_and_transforms_take_it_and_gradients_reach_the_words():
    space = make_space()
    states, objects = (part.clone().requires_grad_() for part in make_words(space, dtype=torch.float32))
    graph = RemoveSelfLoops("edge_attr")(build_graph(space, states, objects))
    assert graph.num_edges == len(graph.edge_attr) == 72
    SAGEConv(5, 2)(graph.x, graph.edge_index)[7:].sum().backward()
    assert states.grad.abs().min() > 0


def test_swapped_arguments_are_refused():
    space = make_space()
    states, objects = make_words(space)
    with pytest.raises(CocgeError, match=r"Give \[3, D\] and \[4, D\]"):
        build_graph(space, objects, states)
    with pytest.raises(CocgeError, match=r"shape \(4, 3\)"):
        build_graph(space, states, objects, random_rho(space).T)


def test_a_transposed_feasibility_is_refused():
    space = make_space(3, 4)
    with pytest.raises(CocgeError, match=r"Give \[states, objects\] = \(3, 4\)"):
        ApplyFeasibility(random_rho(space).T)(build_graph(space, *make_words(space)))
