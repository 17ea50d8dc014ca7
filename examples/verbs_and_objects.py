"""A task without images: which action was done to which thing, from feature vectors.

The features are simulated, as a sensor might give them. Three pairs never occur in training.
"""

import torch

from cocge_pyg import fit

VERBS = ["cut", "lift", "open", "pour", "push", "wash"]
THINGS = ["bottle", "box", "bread", "cup", "jar", "pan"]
IMPOSSIBLE = [("pour", "bread"), ("open", "pan"), ("cut", "cup"), ("cut", "pan")]
NEW = [("wash", "jar"), ("lift", "bread"), ("pour", "cup")]

torch.manual_seed(0)
signature = {name: torch.randn(32) for name in VERBS + THINGS}


def record(pairs: list[tuple[str, str]]) -> torch.Tensor:
    return torch.stack([signature[verb] + signature[thing] + 0.5 * torch.randn(32) for verb, thing in pairs])


pairs = [(verb, thing) for verb in VERBS for thing in THINGS if (verb, thing) not in IMPOSSIBLE + NEW] * 20
predictor = fit(record(pairs), pairs, impossible=IMPOSSIBLE, related_objects=[["bottle", "cup", "jar"]], epochs=30)

for truth, prediction in zip(NEW, predictor.predict_features(record(NEW)), strict=True):
    best = prediction.choices[0]
    print(f"{' '.join(truth)} -> {best.state} {best.object} ({best.probability:.0%}, seen: {best.seen})")
