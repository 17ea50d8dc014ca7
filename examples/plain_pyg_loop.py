"""The graph, the feasibility and the metric inside a training loop of your own, with your own PyG layers."""

import torch
import torch.nn.functional as F
from torch_geometric.nn import GraphConv, Sequential

from cocge_pyg import ApplyFeasibility, CompositionMetric, CompositionSpace, build_graph, feasibility

torch.manual_seed(0)
space = CompositionSpace.from_pairs((f"s{s}", f"o{o}") for s in range(6) for o in range(8) if (s + o) % 4)
words, looks = torch.randn(space.num_primitives, 32), torch.randn(space.num_primitives, 32)


def observe(labels: torch.Tensor) -> torch.Tensor:
    states, objects = space.factorize(labels)
    return looks[states] + looks[len(space.states) + objects] + 0.5 * torch.randn(len(labels), 32)


graph = build_graph(space, words[: len(space.states)], words[len(space.states) :])
signature = "x, edge_index, edge_weight"
layers = [
    (GraphConv(32, 64, "mean"), f"{signature} -> x"),
    torch.nn.ReLU(),
    (GraphConv(64, 32, "mean"), f"{signature} -> x"),
]
encoder = Sequential(signature, layers)
optimizer = torch.optim.Adam(encoder.parameters(), lr=3e-3)

for step in range(200):
    states, objects, pairs = encoder(graph.x, graph.edge_index, graph.edge_attr).split([*space.shape, space.num_pairs])
    choice = torch.randint(len(space.seen_ids), (64,))
    loss = F.cross_entropy(observe(space.seen_ids[choice]) @ pairs[space.seen_ids].T, choice)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 25:
        graph = ApplyFeasibility(feasibility(space, states, objects))(graph)

metric = CompositionMetric(space)
for labels in torch.randint(space.grid_size, (4, 100)):
    metric.update(observe(labels) @ pairs.T, labels)
result = metric.compute()
print(f"AUC {result.auc:.1f}, best seen {result.best_seen:.1f}, best unseen {result.best_unseen:.1f}")
