"""Each baseline's batched code against its formula, one image and one pair at a time."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.nn import SAGEConv

from cocge_pyg import CocgeError, CompositionSpace, build_graph, feasibility
from cocge_pyg.models import create_model
from cocge_pyg.models.parts import other_index
from cocge_pyg.nn import encoders, register_encoder
from tests import dense
from tests.helpers import FEATURES, make_batch, make_model, make_space, make_words

SPACE = make_space(3, 4)


@pytest.fixture
def words():
    return make_words(SPACE)


def build(name, words, space=SPACE, **options):
    model = create_model(name, space, *words, FEATURES, **options).double().eval()
    with torch.no_grad():  # Away from identities and zeros, which would hide a transposition.
        for weight in model.parameters():
            weight += 0.05 * torch.randn_like(weight)
    return model


def check_scores(model, formula):
    features = make_batch(SPACE, 3)[0]
    expected = [[formula(f, *divmod(pair, 4)) for pair in range(12)] for f in features]
    assert_close(model(features), torch.stack([torch.stack(row) for row in expected]))


def hinge(anchor, positive, negative):
    return (torch.dist(anchor, positive) - torch.dist(anchor, negative) + 0.5).relu()


def entropy(logits, target):
    return -logits.log_softmax(dim=0)[target]


@pytest.fixture
def next_index(monkeypatch):
    """The random other index is always the next one."""
    monkeypatch.setattr(torch, "randint_like", lambda index, *_: torch.ones_like(index))


def test_a_negative_is_uniform_over_the_others():
    counts = other_index(torch.full((9000,), 2), 4).bincount()
    assert counts.tolist() == pytest.approx([3000, 3000, 0, 3000], rel=0.06)


@pytest.mark.parametrize("name", ["visual-product", "kg-sp"])
def test_products_of_probabilities(name, words):
    model = build(name, words)

    def formula(f, s, o):
        if name == "kg-sp" and words[0][s] @ words[1][o] < 0 and not SPACE.seen_mask[4 * s + o]:
            return f.new_tensor(-math.inf)
        return model.state_head(f).softmax(0)[s] * model.object_head(f).softmax(0)[o]

    check_scores(model, formula)


@pytest.mark.parametrize(("combine", "join"), [("mean", lambda s, o: (s + o) / 2), ("concat", lambda *w: torch.cat(w))])
def test_word_embedding(combine, join, words):
    model = build("word-embedding", words, combine=combine)
    check_scores(model, lambda f, s, o: model.head(f) @ join(words[0][s], words[1][o]))


@pytest.mark.usefixtures("next_index")
@pytest.mark.parametrize("batch", [1, 9])
def test_le_plus(batch, words):
    model = build("le-plus", words)

    def embed(s, o):
        return model.compose(torch.cat([model.states[s], model.objects[o]]))

    check_scores(model, lambda f, s, o: -(torch.dist(model.head(f), embed(s, o)) ** 2))
    label, negative = (embed(*divmod(int(pair), 4)) for pair in SPACE.seen_ids[:2])
    features = make_batch(SPACE, batch)[0]
    expected = sum(hinge(model.head(f), label, negative) for f in features) / batch
    assert_close(model.loss(features, SPACE.seen_ids[:1].repeat(batch)), expected)


@pytest.mark.usefixtures("next_index")
def test_aop(words):
    # Object 0 is seen with states 0 and 2 alone, which settles the second state.
    space = CompositionSpace(SPACE.states, SPACE.objects, torch.tensor([0, 5, 6, 7, 8]))
    model = build(
        "aop",
        words,
        space,
        auxiliary_weight=2,
        commutation_weight=3,
        inverse_weight=5,
        antonym_weight=7,
        antonyms={"s001": "s000"},
    )

    def act(s, v):
        return (model.operators[s] @ v).relu()

    def loss(f, s, t, negative):
        x, v = model.head(f), model.objects[0]
        pair, bare = act(s, v), (model.operators[s].inverse() @ x).relu()
        return (
            hinge(x, pair, act(negative // 4, model.objects[negative % 4]))
            + 2 * (entropy(model.state_head(pair), s) + entropy(model.object_head(pair), 0))
            + 3 * torch.dist(act(s, act(t, v)), act(t, pair)) ** 2
            + 5 * hinge(act(t, bare), act(t, v), pair)
            + 7 * (s == 0) * torch.dist(act(1, x), bare) ** 2
        )

    check_scores(model, lambda f, s, o: -(torch.dist(model.head(f), act(s, model.objects[o])) ** 2))
    features = make_batch(space, 2)[0]
    expected = (loss(features[0], 2, 0, negative=0) + loss(features[1], 0, 2, negative=5)) / 2
    assert_close(model.loss(features, torch.tensor([8, 0])), expected)


def test_tmn(words, monkeypatch):
    monkeypatch.setattr("cocge_pyg.models.tmn._TILE_VALUES", 12)
    model = build("tmn", words, modules=3, width=2)

    def formula(f, s, o):
        gates = model.gate_network(torch.cat([model.states[s], model.objects[o]])[None]).view(7, 3).softmax(dim=1)
        hidden = model.first(f[None]).view(3, 2)
        for layer, rows in (model.second, gates[:3]), (model.third, gates[3:6]):
            hidden = layer(torch.cat([row @ hidden for row in rows]).view(1, 6, 1)).view(3, 2)
        return model.output((gates[6] @ hidden).view(1, 2, 1)).sum()

    check_scores(model, formula)
    features, labels = make_batch(SPACE, 1)
    scores = model(features, SPACE.seen_ids)[0]
    exact = entropy(scores, int(model.seen_position(labels)))
    assert_close(model.loss(features, labels), exact)
    model.negatives = 1
    own = scores[model.seen_position(labels)][0]
    possible = {round(F.softplus(other - own).item(), 9) for other in scores[labels != SPACE.seen_ids]}
    assert {round(model.loss(features, labels).item(), 9) for _ in range(60)} == possible


@pytest.mark.usefixtures("next_index")
def test_symnet(words):
    model = build("symnet", words, object_weight=0.1)

    def move(x, *steps):
        for sign, state in steps:
            net, w = model.add if sign > 0 else model.remove, words[0][state]
            x = net.rest(net.mix(torch.cat([x * (1 + net.attention(w).sigmoid()), w])))
        return x

    def moved(x):
        return torch.stack([torch.dist(x, move(x, (-1, k))) - torch.dist(x, move(x, (1, k))) for k in range(3)])

    check_scores(
        model, lambda f, s, o: moved(model.head(f)).softmax(0)[s] * model.object_head(model.head(f)).softmax(0)[o]
    )
    features, labels = make_batch(SPACE, 1)
    x, (s, o) = model.head(features[0]), divmod(int(labels), 4)
    ps, ms, pt, mt = (1, s), (-1, s), (1, (s + 1) % 3), (-1, (s + 1) % 3)

    def gaps(*sides):
        return sum(torch.dist(move(x, *left), move(x, *right)) for left, right in sides)

    expected = (
        entropy(model.state_head(x), s)
        + entropy(moved(x), s)
        - (1 - model.state_head(move(x, ms)).softmax(0)[s]).log()
        + 0.1 * sum(entropy(model.object_head(y), o) for y in (x, move(x, ms), move(x, pt)))
        + 0.01 * gaps(([ps], []), ([mt], []))
        + 0.03 * gaps(([ps, ms], [ms]), ([mt, pt], [pt]), ([ms, ps], []), ([pt, mt], []), ([ps, mt], [mt, ps]))
        + 0.5 * (hinge(x, move(x, ps), move(x, ms)) + hinge(x, move(x, mt), move(x, pt)))
    )
    assert_close(model.loss(features, labels), expected)


def test_compcos(words):
    model = build("compcos", words, alpha=0.5, warmup=2, temperature=0.1)
    check_scores(
        model,
        lambda f, s, o: F.cosine_similarity(
            model.head(f), model.compose(torch.cat([model.states[s], model.objects[o]])), 0
        ),
    )
    features, labels = make_batch(SPACE)
    cosines = model(features)
    assert_close(
        model.loss(features, labels), F.cross_entropy(cosines.masked_fill(~SPACE.seen_mask, -9e9) / 0.1, labels)
    )
    model.end_epoch()
    margin = 0.25 * dense.feasibility(SPACE, model.states.detach(), model.objects.detach()).flatten() * ~SPACE.seen_mask
    assert_close(model.loss(features, labels), F.cross_entropy((cosines - margin) / 0.1, labels))


@pytest.mark.parametrize(("name", "options", "scale"), [("cge", {"unit_pairs": True}, 1), ("cocge-cw", {}, 20)])
def test_closed_world_training_on_the_open_graph(name, options, scale, words):
    model = build(name, words, hidden=7, embedding=9, **options)
    model.end_epoch()
    features, labels = make_batch(SPACE)
    pairs = dense.encode(model.graph.encoder, dense.inputs(SPACE, *words), dense.adjacency(SPACE))[7:]
    images = model.head(features) if name == "cge" else F.normalize(model.head(features), dim=1)
    logits = (scale * images @ pairs.T).masked_fill(~SPACE.seen_mask, -math.inf)
    assert_close([model(features), model.loss(features, labels)], [images @ pairs.T, F.cross_entropy(logits, labels)])


def test_cge_takes_raw_pair_vectors_by_default(words):
    model, features = build("cge", words, hidden=7, embedding=9), make_batch(SPACE)[0]
    graph = build_graph(SPACE, *words)
    assert_close(model(features), model.head(features) @ model.graph.encoder(graph.x, graph.edge_index)[7:].T)


@pytest.mark.parametrize("similarity", ["cosine", "exp-distance", "distance"])
def test_other_similarities(similarity, words):
    def compare(a, b):
        if similarity == "distance":
            return -torch.dist(a, b)
        return (
            a @ b / a.norm() / b.norm() if similarity == "cosine" else (-torch.dist(a / a.norm(), b / b.norm())).exp()
        )

    states, objects = words
    direct, transfer = (feasibility(SPACE, *words, mix=mix, similarity=similarity) for mix in ("direct", "object"))
    for s, o in (~SPACE.seen_mask.view(3, 4)).nonzero():
        assert_close(direct[s, o], compare(states[s], objects[o]))
        assert_close(
            transfer[s, o], max(compare(objects[o], other) for other in objects[SPACE.seen_mask.view(3, 4)[s]])
        )
    model = make_model(SPACE, similarity=similarity)
    expected = feasibility(SPACE, *model.graph.embed_primitives(model.execution), similarity=similarity)
    model.end_epoch()
    assert_close(
        [model.feasibility(), model.graph.rho], [expected, expected.exp() if similarity == "distance" else expected]
    )


@pytest.mark.parametrize("encoder", ["gcnii", "sage", "gat"])
def test_other_encoders_train_and_heed_the_weights(encoder):
    model, batch = make_model(SPACE, encoder=encoder), make_batch(SPACE)
    assert all(g.isfinite().all() for g in torch.autograd.grad(model.loss(*batch), list(model.parameters())))
    model.graph.set_feasibility(torch.rand(3, 4))
    before = model.eval()(batch[0])
    model.graph.set_feasibility(torch.rand(3, 4))
    assert not torch.allclose(model(batch[0]), before)


def test_sage_is_pygs_where_all_weights_are_one(words):
    ours, graph = encoders.create_encoder("sage", 5, 7, 6, 0).double(), build_graph(SPACE, *words)
    x, edges = graph.x, graph.edge_index[:, graph.num_nodes :]
    for conv in ours.conv1, ours.conv2:
        theirs = SAGEConv(conv.in_channels, conv.out_channels)
        theirs.lin_l, theirs.lin_r = conv.lin_rel, conv.lin_root
        x = theirs(x.relu() if conv is ours.conv2 else x, edges)
    assert_close(ours(graph.x, graph.edge_index, graph.edge_attr), x)


def test_a_users_encoder_is_chosen_by_name(monkeypatch):
    monkeypatch.setattr(encoders, "_BUILDERS", dict(encoders._BUILDERS))
    with pytest.raises(CocgeError, match="--import FILE_OR_MODULE"):
        make_model(SPACE, encoder="linear")

    @register_encoder("linear")
    class Linear(torch.nn.Linear):
        def __init__(self, in_channels, hidden, out_channels, hidden_dropout):
            super().__init__(in_channels, out_channels)

        def forward(self, x, edge_index, edge_weight):
            return super().forward(x)

    model, features = make_model(SPACE, encoder="linear"), make_batch(SPACE)[0]
    pairs = model.graph.encoder(
        dense.inputs(SPACE, model.graph.state_features, model.graph.object_features), None, None
    )
    assert_close(model(features), F.cosine_similarity(model.head(features)[:, None], pairs[7:], dim=2))
