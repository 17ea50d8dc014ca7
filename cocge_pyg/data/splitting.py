"""A compositional split: whole pairs are held out, and some images of the other pairs."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from cocge_pyg.core.space import Pair

PAIR_SHARE = IMAGE_SHARE = 0.125


def assign_splits(pairs: Sequence[Pair], groups: Sequence[str], given: Sequence[str], seed: int) -> list[str]:
    """``train``, ``val`` or ``test`` for each image. Every primitive stays in training, and a group stays together.

    Validation and test each take an eighth of the pairs whole, and an eighth of the other pairs' images. Images
    that are ``given`` to the test stay there, and then no others join them.
    """
    units: dict[str | int, list[int]] = defaultdict(list)
    for row, (group, split) in enumerate(zip(groups, given, strict=True)):
        if split != "test":
            units[group or row].append(row)
    pool = _Pool(pairs, list(units.values()), [split or "train" for split in given], random.Random(seed))
    targets = ("val",) if "test" in given else ("val", "test")
    for _ in range(max(1, round(PAIR_SHARE * len(pool.left)))):
        for target in targets:
            pool.hold_out_a_pair(target)
    for target in targets:
        pool.hold_out_images(target)
    return pool.splits


class _Pool:
    """The training images, from which units leave. A unit is a group, or an image without one."""

    def __init__(self, pairs: Sequence[Pair], units: list[list[int]], splits: list[str], rng: random.Random) -> None:
        self.pairs, self.splits = pairs, splits
        rng.shuffle(units)
        self.units: dict[Pair, list[list[int]]] = defaultdict(list)
        for unit in units:
            for pair in dict.fromkeys(pairs[row] for row in unit):
                self.units[pair].append(unit)
        self.left = Counter(pairs[row] for unit in units for row in unit)
        self.at_start = self.left.copy()
        self.spare_images = self.left.total() // 2
        self.partners = Counter(primitive for pair in self.left for primitive in enumerate(pair))
        order = rng.sample(sorted(self.left), len(self.left))
        # A primitive that is seen with one partner only cannot be told apart from it, so that is the last resort.
        self.tries = iter([(pair, 2) for pair in order])
        self.last_resort, self.served = [(pair, 1) for pair in order], set[str]()

    def hold_out_a_pair(self, target: str) -> None:
        for candidates in self.tries, [] if target in self.served else self.last_resort:
            for pair, least_partners in candidates:
                rows = [row for unit in self._waiting(pair) for row in unit]
                gone = [lost for lost, count in self._count(rows).items() if count == self.left[lost]]
                losses = Counter(primitive for lost in gone for primitive in enumerate(lost))
                if 0 < len(rows) <= self.spare_images and all(
                    self.partners[primitive] - count >= least_partners for primitive, count in losses.items()
                ):
                    self.partners.subtract(losses)
                    self.spare_images -= len(rows)
                    self.served.add(target)
                    self._move(rows, target)
                    return

    def hold_out_images(self, target: str) -> None:
        # What a pair gives too much or too little, the next ones make up for.
        owed = 0.5
        for pair, units in self.units.items():
            owed += IMAGE_SHARE * self.at_start[pair] * (self.left[pair] > 0)
            for unit in units:
                counts = self._count(unit)
                stays = all(self.left[p] - count >= self.at_start[p] / 3 for p, count in counts.items())
                if self.splits[unit[0]] == "train" and owed >= 0.5 + len(unit) / 2 and stays:
                    self._move(unit, target)
                    owed -= len(unit)

    def _waiting(self, pair: Pair) -> list[list[int]]:
        return [unit for unit in self.units[pair] if self.splits[unit[0]] == "train"]

    def _count(self, rows: list[int]) -> Counter[Pair]:
        return Counter(self.pairs[row] for row in rows)

    def _move(self, rows: list[int], target: str) -> None:
        self.left.subtract(self._count(rows))
        for row in rows:
            self.splits[row] = target
