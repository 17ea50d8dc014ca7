import copy

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GraphConv, HeteroConv

from cocge_pyg import AddEdges, ApplyFeasibility, CocgeError, Knowledge, build_graph, to_heterogeneous
from cocge_pyg.models import create_model
from tests import dense
from tests.helpers import FEATURES, loss_and_gradients, make_batch, make_model, make_space, make_words, random_rho

SPACE = make_space()
UNSEEN, SEEN = SPACE.decode((~SPACE.seen_mask).nonzero()[:, 0]), SPACE.decode(SPACE.seen_ids)
TAXONOMY = Knowledge(related_states=[["s000", "s002"]], related_objects=[["o001", "o003"], ["o003", "o001"]])


def test_related_names_get_edges_and_the_plain_path():
    model, batch = make_model(SPACE).eval(), make_batch(SPACE)
    model.set_knowledge(TAXONOMY)
    graph, matrix = model.graph, dense.adjacency(SPACE, model.graph.rho)
    matrix[0, 2] = matrix[2, 0] = matrix[4, 6] = matrix[6, 4] = 1
    pairs = dense.encode(graph.encoder, dense.inputs(SPACE, graph.state_features, graph.object_features), matrix)[7:]
    assert_close(model(batch[0]), model.embed_images(batch[0]) @ pairs.T)
    with pytest.raises(CocgeError, match="extra edges"):
        loss_and_gradients(model, batch, path="factored")


def test_a_prior_and_impossible_pairs_enter_rho():
    model, (state, object_) = make_model(SPACE), UNSEEN[0]
    learnt = dense.feasibility(SPACE, *dense.embeddings(model)[:7].detach().split([3, 4])).flatten()
    model.set_knowledge(Knowledge(prior={state: {object_: 0.5}}, prior_weight=0.25, impossible=[UNSEEN[1]]))
    model.end_epoch()
    first, second = SPACE.encode(UNSEEN[:2])
    learnt[first], learnt[second] = 0.75 * learnt[first] + 0.125, -1
    assert_close(model.feasibility().flatten(), learnt)


@pytest.mark.parametrize(
    ("name", "knowledge", "message"),
    [
        ("cocge", Knowledge(impossible=[SEEN[0]]), "listed as impossible"),
        ("cocge", Knowledge(impossible=["s000 o001"]), "In impossible: .* not a pair"),
        ("cocge", Knowledge(prior={"s000": {"o001": 7}}), "out of range"),
        ("cocge", Knowledge(related_states=[["s000", "s01"]]), "Unknown state in related_states"),
        ("cge", Knowledge(prior={"s000": {"o001": 1}}), "learns no feasibility"),
        ("compcos", TAXONOMY, "has no graph"),
    ],
)
def test_knowledge_is_never_ignored_silently(name, knowledge, message):
    with pytest.raises(CocgeError, match=message):
        create_model(name, SPACE, *make_words(SPACE), FEATURES).set_knowledge(knowledge)


def test_extra_edges_keep_their_weights_under_a_new_rho():
    graph = AddEdges(TAXONOMY.edges(SPACE), torch.full((4,), 0.5))(build_graph(SPACE, *make_words(SPACE)))
    assert ApplyFeasibility(random_rho(SPACE))(graph).edge_attr[-4:].tolist() == [0.5] * 4


def test_the_heterogeneous_graph_passes_the_same_messages():
    graph = AddEdges(TAXONOMY.edges(SPACE))(build_graph(SPACE, *make_words(SPACE), random_rho(SPACE)))
    hetero, conv = to_heterogeneous(graph), GraphConv(5, 3, bias=False).double()
    torch.nn.init.zeros_(conv.lin_root.weight)
    assert hetero.validate()
    assert hetero["state", "part_of", "composition"].num_edges == 12
    out = HeteroConv(dict.fromkeys(hetero.edge_types, conv))(
        hetero.x_dict, hetero.edge_index_dict, hetero.edge_attr_dict
    )
    assert_close(torch.cat([out[kind] for kind in hetero.node_types]), conv(graph.x, graph.edge_index, graph.edge_attr))


def test_an_impossible_pair_leaves_a_distance_as_it_is():
    space = make_space()
    plain = make_model(space, similarity="distance", epochs=0)
    informed, batch = copy.deepcopy(plain), make_batch(space)
    informed.set_knowledge(Knowledge(impossible=space.decode((~space.seen_mask).nonzero()[:1, 0])))
    for model in plain, informed:
        model.end_epoch()
    assert informed.loss(*batch) == plain.loss(*batch)


def test_a_misspelt_name_gets_its_spelling():
    with pytest.raises(CocgeError, match="In prior: Unknown state 'S001'. Did you mean 's001'"):
        Knowledge(prior={"S001": {"o000": 0.5}}).check(make_space())
