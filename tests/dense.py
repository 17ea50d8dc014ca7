"""The paper's equations with dense matrices and loops. It shares no code with the package."""

import torch
import torch.nn.functional as F


def adjacency(space, rho=None):
    """``[N, N]``: the weight with which the row's node receives from the column's (Eq. 4 and 13)."""
    states, objects = space.shape
    matrix = torch.eye(states + objects + space.num_pairs, dtype=torch.float64)
    for position, pair in enumerate(space.pair_ids.tolist()):
        s, o, c = pair // objects, states + pair % objects, states + objects + position
        weight = 1 if rho is None else max(0, float(rho.flatten()[pair]))
        matrix[c, s] = matrix[c, o] = 1
        matrix[s, o] = matrix[o, s] = matrix[s, c] = matrix[o, c] = weight
    return matrix


def inputs(space, states, objects):
    """Eq. 3."""
    pairs = [(states[n // len(objects)] + objects[n % len(objects)]) / 2 for n in space.pair_ids.tolist()]
    return torch.cat([states, objects, torch.stack(pairs)])


def encode(encoder, x, matrix):
    """Eq. 2, twice."""
    mean = matrix / matrix.sum(dim=1, keepdim=True)
    hidden = (mean @ x @ encoder.conv1.lin.weight.T + encoder.conv1.bias).relu()
    return F.normalize(mean @ hidden @ encoder.conv2.lin.weight.T + encoder.conv2.bias, dim=1)


def embeddings(model):
    graph, space = model.graph, model.space
    x = inputs(space, graph.state_features, graph.object_features)
    return encode(graph.encoder, x, adjacency(space, graph.rho if space.is_open else None))


def scores(model, features):
    """Eq. 5."""
    return F.normalize(model.head(features), dim=1) @ embeddings(model)[model.space.num_primitives :].T


def loss(model, features, labels, alpha):
    """Eq. 11 and 12; with ``alpha=None``, Eq. 6."""
    ids, seen = model.space.pair_ids.tolist(), model.space.seen_ids.tolist()
    total = 0
    for cosines, label in zip(scores(model, features), labels.tolist(), strict=True):
        terms = {
            pair: (
                (cosine if pair in seen else cosine - alpha * model.graph.rho.flatten()[pair]) / model.temperature
            ).exp()
            for pair, cosine in zip(ids, cosines, strict=True)
            if pair in seen or alpha is not None
        }
        total = total - (terms[label] / sum(terms.values())).log()
    return total / len(labels)


def feasibility(space, states, objects, mix=lambda by_state, by_object: (by_state + by_object) / 2):
    """Eq. 7 to 9."""
    seen = {divmod(pair, len(objects)) for pair in space.seen_ids.tolist()}
    rho = torch.ones(space.shape, dtype=torch.float64)
    for s in range(len(states)):
        for o in range(len(objects)):
            if (s, o) not in seen:
                by_state = [float(F.cosine_similarity(states[s], states[t], dim=0)) for t, p in seen if p == o]
                by_object = [float(F.cosine_similarity(objects[o], objects[p], dim=0)) for t, p in seen if t == s]
                rho[s, o] = mix(max(by_state, default=-1), max(by_object, default=-1))
    return rho
