"""The factored path against the ``GCNConv`` stack."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.nn import GraphConv

from cocge_pyg import CocgeError, Execution, GCNEncoder
from cocge_pyg.nn.embedder import GraphEmbedder
from tests.helpers import loss_and_gradients, make_batch, make_model, make_space, make_words, spaces

WEIGHTINGS = st.sampled_from(["rho", "one", "zero"])
# Narrower than the output, past one block of the Gram matrix, and wider than the output.
WIDTHS = st.sampled_from([(7, 9), (8, 9), (41, 48), (20, 6)])


@settings(max_examples=80)
@given(
    spaces(),
    WIDTHS,
    st.sampled_from([1, 5, 64]),
    st.sampled_from([0, 1]),
    st.sampled_from([0, 1, 9]),
    st.sampled_from([0, 0, 3]),
    st.sampled_from([0.0, 0.5]),
    WEIGHTINGS,
    WEIGHTINGS,
)
def test_loss_and_gradients_are_equal(space, widths, tile, budget, epochs, negatives, dropout, partner, composition):
    model = make_model(
        space,
        epochs=epochs,
        hidden=widths[0],
        embedding=widths[1],
        negatives=negatives,
        dropout=dropout,
        hidden_dropout=0.0,
        primitive_to_primitive=partner,
        composition_to_primitive=composition,
    )
    batch = make_batch(space)
    fast = loss_and_gradients(model, batch, path="factored", tile=tile, memory_budget_mib=budget)
    assert_close(fast, loss_and_gradients(model, batch, path="gcnconv"), rtol=1e-9, atol=1e-10)


@given(spaces(), WIDTHS, WEIGHTINGS, WEIGHTINGS)
def test_a_composition_that_receives_at_rho_is_equal_in_a_sampled_loss(space, widths, partner, composition):
    weights = {"primitive_to_primitive": partner, "composition_to_primitive": composition}
    sizes = {"hidden": widths[0], "embedding": widths[1], "negatives": 1, "hidden_dropout": 0.0}
    model, batch = make_model(space, primitive_to_composition="rho", **sizes, **weights), make_batch(space)
    assert_close(loss_and_gradients(model, batch), loss_and_gradients(model, batch, path="gcnconv"))
    scores = []
    for path in "factored", "gcnconv":
        model.execution = Execution(path=path)
        with torch.no_grad():
            scores.append(model.eval()(batch[0], torch.arange(space.grid_size)))
    assert_close(*scores)


def test_a_sampled_loss_stays_factored_when_a_composition_receives_at_rho():
    space = make_space()
    model, batch = make_model(space, primitive_to_composition="rho", negatives=2), make_batch(space)
    assert_close(*(loss_and_gradients(model, batch, path=path) for path in ("factored", "gcnconv")))


def test_a_budget_that_keeps_only_some_tiles_changes_nothing():
    space = make_space(30, 40)
    model, batch = make_model(space), make_batch(space, 256)  # 2.3 MiB of exponentials
    assert_close(
        loss_and_gradients(model, batch, path="factored", tile=100, memory_budget_mib=1),
        loss_and_gradients(model, batch, path="gcnconv"),
    )


@given(spaces(), WIDTHS, WEIGHTINGS, WEIGHTINGS)
def test_scores_and_primitives_are_equal_also_outside_the_graph(space, widths, partner, composition):
    model = make_model(
        space,
        hidden=widths[0],
        embedding=widths[1],
        primitive_to_primitive=partner,
        composition_to_primitive=composition,
    ).eval()
    features, results = make_batch(space)[0], []
    for path in "factored", "gcnconv":
        model.execution = Execution(path=path)
        everything = model(features, torch.arange(space.grid_size))
        results.append([model(features), everything, model.graph.embed_primitives(model.execution)])
    assert_close(*results)


@pytest.mark.parametrize("world", ["open", "closed"])
def test_primitives_are_equal_in_chunks(world, monkeypatch):
    monkeypatch.setattr("cocge_pyg.nn.factored._CHUNK_VALUES", 20)
    model = make_model(make_space(9, 11, world=world))
    model.graph.set_feasibility(torch.rand(9, 11) - (0.9 if world == "closed" else 0.2))
    assert_close(*(model.graph.embed_primitives(Execution(path=path)) for path in ("factored", "gcnconv")))


def test_hidden_dropout_is_equal_under_the_same_mask(monkeypatch):
    def by_value(x, rate, training=True):
        """A mask that depends on the values, so that it is the same in whatever order the nodes come."""
        return x * (torch.sin(1000 * x.detach()) > 0) * 2 if training and rate else x

    for module in "factored", "gcn":
        monkeypatch.setattr(f"cocge_pyg.nn.{module}.dropout", by_value)
    space = make_space(4, 5, world="closed")
    model, batch = make_model(space, hidden_dropout=0.5), make_batch(space)
    fast = loss_and_gradients(model, batch, path="factored")
    assert_close(fast, loss_and_gradients(model, batch, path="gcnconv"))
    assert fast[0] != loss_and_gradients(model.eval(), batch, path="factored")[0]


@pytest.mark.parametrize("rho", [1.0, -1.0, None])
@pytest.mark.parametrize("aligned", [1, -1])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("float16", 3e-2)])
def test_low_precision_holds_at_the_sharpest_setting(rho, aligned, precision, tolerance):
    """At alpha = 1 and T = 0.02, logits span 200, and float32's exponential overflows at 88."""
    space = make_space(12, 15)
    exact = make_model(space, alpha=1.0, temperature=0.02, warmup=0, hidden=24, embedding=32)
    if rho is not None:
        exact.graph.set_feasibility(torch.full(space.shape, rho))
    with torch.no_grad():  # All cosines near 1, or near -1.
        exact.graph.encoder.conv2.bias.fill_(0.3)
        exact.head.bias.fill_(3 * aligned)
    features, labels = make_batch(space, 16)
    loss, gradients = loss_and_gradients(exact, (features, labels), path="gcnconv")
    low_loss, low_gradients = loss_and_gradients(
        copy.deepcopy(exact).float(), (features.float(), labels), path="factored", tile=20, precision=precision
    )
    assert low_loss.item() == pytest.approx(loss.item(), abs=tolerance)
    for low, full in zip(low_gradients, gradients, strict=True):
        assert (low - full).norm() < 10 * tolerance * full.norm()


@pytest.mark.parametrize("negatives", [0, 40])
@pytest.mark.parametrize(("precision", "rounding"), [("float32", 2e-6), ("float16", 1e-3)])
@pytest.mark.parametrize("wanted", [1e-2, 2e-4, 1e-6])
def test_the_gradient_keeps_its_precision_as_the_loss_falls(wanted, precision, rounding, negatives):
    space = make_space(12, 15)
    graph = GraphEmbedder(space, *make_words(space, 32), GCNEncoder(32, 48, 64).double())
    with torch.no_grad():  # Spread the pairs, as training does.
        graph.encoder.conv2.bias -= graph._factors().embed_pairs(space.pair_ids).mean(dim=0)
        labels = space.seen_ids[:16]
        images = graph.scorer(torch.eye(64).double(), Execution())(labels).T * 10
    ids = torch.cat([space.seen_ids, (~space.seen_mask).nonzero()[:negatives, 0]]) if negatives else None

    def step(graph, images, **execution):
        images = images.clone().requires_grad_()
        offset = images.new_zeros(len(ids) if negatives else space.grid_size)
        loss = graph.cross_entropy(images, labels, ids, offset, Execution(**execution))
        return loss.item(), torch.autograd.grad(loss, [images, *graph.parameters()])

    while (exact := step(graph, images, path="gcnconv"))[0] > wanted:
        images = images * 1.1
    low = step(copy.deepcopy(graph).float(), images.float(), path="factored", tile=20, precision=precision)
    tolerance = rounding * float(images[0].norm())  # That of the largest logit, which is 25 to 100.
    assert low[0] == pytest.approx(exact[0], rel=tolerance)
    for rounded, full in zip(low[1], exact[1], strict=True):
        assert (rounded - full).norm() < tolerance * full.norm()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dropout": 0.5, "dropout_on": "nodes"}, "per-node dropout"),
        ({"primitive_to_composition": "rho"}, "what a composition receives"),
        ({"hidden_dropout": 0.5}, "hidden dropout"),
    ],
)
def test_auto_falls_back_where_the_algebra_does_not_hold(options, cause):
    space = make_space()
    model, batch = make_model(space, **options), make_batch(space)
    assert_close(loss_and_gradients(model, batch), loss_and_gradients(model, batch, path="gcnconv"), rtol=0, atol=0)
    with pytest.raises(CocgeError, match=cause):
        loss_and_gradients(model, batch, path="factored")


@pytest.mark.parametrize(("path", "form"), [("auto", "nodes"), ("gcnconv", "nodes"), ("factored", "primitives")])
def test_a_preference_for_dropout_on_the_nodes_gives_way_only_to_the_factored_path(path, form):
    space = make_space()
    model, batch = make_model(space, dropout=0.5, dropout_on="prefer-nodes"), make_batch(space)

    def step(dropout_on):
        model.graph.dropout_on = dropout_on
        torch.manual_seed(0)
        return loss_and_gradients(model, batch, path=path)

    assert_close(step("prefer-nodes"), step(form), rtol=0, atol=0)


def test_another_encoder_runs_on_the_graph():
    space, encoder = make_space(), GraphConv(5, 6).double()
    graph = GraphEmbedder(space, *make_words(space), encoder)
    images, labels = make_batch(space)
    expected = torch.nn.functional.cross_entropy(graph.scorer(images, Execution())(space.pair_ids), labels)
    assert_close(graph.cross_entropy(images, labels, None, None, Execution()), expected)
    with pytest.raises(CocgeError, match="GraphConv"):
        graph.scorer(images, Execution(path="factored"))


@pytest.mark.parametrize("world", ["open", "closed"])
def test_the_default_never_builds_the_graph(world, monkeypatch):
    monkeypatch.delattr("cocge_pyg.nn.embedder.build_topology")
    space = make_space(world=world)
    model, batch = make_model(space, dropout=0.5), make_batch(space)
    assert model.loss(*batch).isfinite()
    model.end_epoch()
    assert model.eval()(batch[0]).shape == (5, space.num_pairs)


def test_dropout_on_the_primitives_disturbs_the_embeddings_about_as_much_as_on_the_nodes():
    space = make_space(16, 12)
    graph = make_model(space, hidden=32, embedding=32).graph

    def noise(dropout_on, rate):
        graph.dropout_on, graph.dropout = dropout_on, rate
        draws = [graph.scorer(torch.eye(32).double(), Execution())(space.pair_ids) for _ in range(100)]
        return float(torch.stack(draws).detach().var(dim=0).mean())

    papers = noise("nodes", 0.5)
    assert noise("primitives", 0.5) == pytest.approx(papers, rel=0.25)
    assert noise("primitives", 0.75) > 2 * papers
