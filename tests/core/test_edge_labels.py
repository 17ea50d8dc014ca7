"""The graph under PyG's transforms and containers, against the dense matrix of the equations."""

import copy
import pickle

import pytest
import torch
import torch_geometric.transforms as T
from hypothesis import given
from torch.testing import assert_close
from torch_geometric.data import Batch, Data, HeteroData

from cocge_pyg import AddEdges, ApplyFeasibility, CocgeError, EdgeType, build_graph, to_heterogeneous
from cocge_pyg.core.edge_labels import labels_by_ends
from tests import dense
from tests.helpers import make_space, make_words, random_rho, spaces

TRANSFORMS = {
    "undirected": T.ToUndirected(),
    "undirected by mean": T.ToUndirected("mean"),
    "no loops": T.RemoveSelfLoops(),
    "no loops, by name": T.RemoveSelfLoops("edge_attr"),
    "more loops": T.AddSelfLoops(),
    "more loops, by name": T.AddSelfLoops("edge_attr"),
    "remaining loops": T.AddRemainingSelfLoops(),
    "no duplicates": T.RemoveDuplicatedEdges(),
    "a chain": T.Compose([T.RemoveSelfLoops(), T.ToUndirected(), T.AddSelfLoops(), T.RemoveIsolatedNodes()]),
    "a round trip": lambda graph: pickle.loads(pickle.dumps(T.ToUndirected()(graph).clone().to("cpu"))),
}
SIBLINGS = AddEdges(torch.tensor([[0, 1], [1, 0]]), torch.tensor([0.25, 0.75]))


def make_graph(space, rho=None):
    return build_graph(space, *make_words(space), rho)


def by_edge(graph, name):
    return dict(zip(map(tuple, graph.edge_index.T.tolist()), graph[name].tolist(), strict=True))


def assert_weights(graph, space, rho, nodes=None):
    sender, receiver = graph.edge_index if nodes is None else nodes[graph.edge_index]
    assert_close(graph.edge_attr, dense.adjacency(space, rho)[receiver, sender])


@given(spaces())
def test_the_labels_follow_from_the_ends(space):
    graph = make_graph(space)
    assert_close(labels_by_ends(*graph.node_code[graph.edge_index], space.shape), (graph.edge_type, graph.edge_pair))


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("world", ["open", "closed"])
def test_a_transform_leaves_right_labels_and_takes_a_new_rho(name, world):
    space = make_space(world=world)
    graph, rho = make_graph(space, random_rho(space)), random_rho(space)
    before = copy.deepcopy(graph)
    result = TRANSFORMS[name](graph)
    assert len(result.edge_type) == len(result.edge_attr) == result.num_edges
    for label in "edge_type", "edge_pair":
        assert by_edge(result, label).items() <= by_edge(graph, label).items()
    plain = TRANSFORMS[name](Data.from_dict(graph.to_dict()))
    for weighted in map(ApplyFeasibility(rho), (result, plain)):
        of_pairs = weighted.edge_subgraph(weighted.edge_pair >= 0)  # ToUndirected adds up the primitives' loops.
        assert_weights(of_pairs, space, rho)
    assert_close(graph.to_dict(), before.to_dict())


@pytest.mark.parametrize("transform", [T.RemoveSelfLoops(), T.AddSelfLoops(), T.AddRemainingSelfLoops()])
def test_weights_follow_their_edges_where_a_transform_leaves_them_behind(transform):
    space = make_space()
    graph = SIBLINGS(make_graph(space, random_rho(space)))
    for result in transform(graph), transform(graph).clone(), transform(graph).to(torch.device("cpu")).detach():
        assert by_edge(result, "edge_attr").items() <= by_edge(graph, "edge_attr").items()
    weighted = ApplyFeasibility(random_rho(space))(transform(graph))
    assert weighted.edge_attr[weighted.edge_type == EdgeType.EXTRA].tolist() == [0.25, 0.75]


def test_code_that_picks_edges_by_hand_is_left_alone():
    space = make_space()
    graph, rho = make_graph(space), random_rho(space)
    kept = torch.rand(graph.num_edges) < 0.5
    graph.edge_index = graph.edge_index[:, kept]
    for name in "edge_attr", "edge_type", "edge_pair":
        graph[name] = graph[name][kept]
    assert_weights(ApplyFeasibility(rho)(graph), space, rho)


@given(spaces())
def test_a_subgraph_gets_the_weights_of_its_pairs(space):
    graph, rho = make_graph(space), random_rho(space)
    nodes = torch.randperm(graph.num_nodes)[: 2 * graph.num_nodes // 3]
    assert_weights(ApplyFeasibility(rho)(graph.subgraph(nodes)), space, rho, nodes)


def test_a_batch_gets_the_weights_of_each_graph():
    space = make_space()
    graphs = [make_graph(space), T.RemoveSelfLoops()(SIBLINGS(make_graph(make_space(world="closed"))))]
    apply = ApplyFeasibility(random_rho(space))
    batch = apply(Batch.from_data_list(graphs))
    assert_close([part.edge_attr for part in batch.to_data_list()], [apply(graph).edge_attr for graph in graphs])
    mixed = Batch.from_data_list([graphs[0], make_graph(make_space(4, 3))])
    assert by_edge(T.ToUndirected()(mixed), "edge_pair") == by_edge(mixed, "edge_pair")
    with pytest.raises(CocgeError, match="different spaces"):
        apply(mixed)


def test_a_heterogeneous_graph_gets_the_same_weights():
    space = make_space()
    graph, apply = SIBLINGS(make_graph(space)), ApplyFeasibility(random_rho(space))
    typed, expected = to_heterogeneous(graph), to_heterogeneous(apply(graph)).edge_attr_dict
    assert_close(apply(typed).edge_attr_dict, expected)
    assert_close(apply(Batch.from_data_list([typed])).edge_attr_dict, expected)
    assert by_edge(apply(typed.to_homogeneous()), "edge_attr") == by_edge(apply(graph), "edge_attr")
    assert (typed["state", "paired_with", "object"].edge_attr == 1).all()


def test_a_node_that_a_transform_adds_belongs_to_no_pair():
    space = make_space()
    graph, rho = make_graph(space), random_rho(space)
    weighted = ApplyFeasibility(rho)(T.VirtualNode()(graph))
    assert (weighted.edge_type[graph.num_edges :] == EdgeType.EXTRA).all()
    assert_weights(weighted.subgraph(torch.arange(graph.num_nodes)), space, rho)


def test_an_extra_edge_beside_a_pairs_own_keeps_its_weight_or_is_refused():
    space = make_space()
    graph = AddEdges(torch.tensor([[0], [3]]), torch.tensor([7.0]))(make_graph(space))
    apply = ApplyFeasibility(random_rho(space))
    assert apply(graph.clone()).edge_attr[-1] == 7
    with pytest.raises(CocgeError, match="Apply AddEdges after"):
        apply(T.RemoveSelfLoops()(graph))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (T.ToSparseTensor("edge_attr"), "Apply ToSparseTensor last"),
        (T.ToSparseTensor("edge_attr", remove_edge_index=False), "Apply ToSparseTensor last"),
        (lambda graph: Data(graph.x, graph.edge_index), "Make it with build_graph"),
        (lambda graph: HeteroData(), "Make it with to_heterogeneous"),
    ],
)
def test_a_graph_that_cannot_take_a_rho_is_refused(spoil, cause):
    space = make_space()
    with pytest.raises(CocgeError, match=cause):
        ApplyFeasibility(random_rho(space))(spoil(make_graph(space)))
