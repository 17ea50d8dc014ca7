"""A compositional split: whole pairs are held out, and some images of the other pairs."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from cocge_pyg.core.space import Pair
from cocge_pyg.data.cells import pairs_in

PAIR_SHARE = IMAGE_SHARE = 0.125
HELD_OUT_SHARE = PAIR_SHARE + (1 - 2 * PAIR_SHARE) * IMAGE_SHARE
# How often over the rows may be counted in the search for pairs to hold out. Only large groups reach it.
_EFFORT = 20


def assign_splits(
    labels: Sequence[Pair], groups: Sequence[str], given: Sequence[str], seed: int, separator: str | None = None
) -> list[str]:
    """``train``, ``val`` or ``test`` for each image. Every primitive stays in training, and a group stays together.

    Validation and test each take an eighth of the pairs whole, and an eighth of the other pairs' images. Images
    that are ``given`` to the test stay there, and then no others join them. An image with a gap stays in training,
    unless its group leaves.
    """
    pairs = [pairs_in(label, separator) for label in labels]
    units = _units(groups, (row for row, split in enumerate(given) if split != "test"))
    pool = _Pool(pairs, units, [split or "train" for split in given], seed)
    return pool.deal(("val",) if "test" in given else ("val", "test"), least_pairs=1)


def extend_splits(
    labels: Sequence[Pair],
    groups: Sequence[str],
    given: Sequence[str],
    kept: Sequence[str],
    seed: int,
    separator: str | None = None,
    targets: Sequence[str] = ("val", "test"),
) -> list[str]:
    """As :func:`assign_splits`, where the images with a ``kept`` split stay in it and only the others are dealt.

    A new image follows its group, and a pair that was held out stays held out. A split that is ``given`` for a new
    image is taken as it is, unless the rows give no validation: then that comes from the new training images.
    The others are dealt to training and the ``targets``.
    """
    deals_validation, pairs = "val" not in given, [pairs_in(label, separator) for label in labels]
    splits = [old or ("" if new == "train" and deals_validation else new) for old, new in zip(kept, given, strict=True)]
    trained = {pair for own, split in zip(pairs, splits, strict=True) if split == "train" for pair in own}
    primitives = {primitive for pair in trained for primitive in enumerate(pair)}
    homes: dict[Pair, list[str]] = defaultdict(list)
    for own, split, new in zip(pairs, kept, given, strict=True):
        for pair in own:
            if split and pair not in trained and not (split == "test" == new and deals_validation):
                homes[pair].append(split)
    rng, free = random.Random(seed), []
    for unit in _units(groups, range(len(pairs))):
        places = sorted({splits[row] for row in unit} - {""}, key=("train", "val", "test").index)
        shown = [pair for row in unit for pair in pairs[row]]
        if not places and all(primitive in primitives for pair in shown for primitive in enumerate(pair)):
            places = [rng.choice(homes[pair]) for pair in shown if pair in homes]
        if places:
            for row in unit:
                splits[row] = splits[row] or places[0]
        else:
            free.append(unit)
    settled = [pair for own, split in zip(pairs, splits, strict=True) if split == "train" for pair in own]
    pool = _Pool(pairs, free, [split or "train" for split in splits], seed, settled)
    return pool.deal([name for name in targets if name == "val" or name not in given], least_pairs=0)


def _units(groups: Sequence[str], rows: Iterable[int]) -> list[list[int]]:
    units: dict[str | int, list[int]] = defaultdict(list)
    for row in rows:
        units[groups[row] or row].append(row)
    return list(units.values())


@dataclass
class _Unit:
    """A group, or an image without one."""

    rows: list[int]
    counts: Counter[Pair]
    is_waiting: bool = True
    drains_a_pair: bool = False


class _Pool:
    """The training images, each with its true ``pairs``, from which units leave.

    The ``settled`` pairs are those of images that cannot leave.
    """

    def __init__(
        self,
        pairs: Sequence[Sequence[Pair]],
        units: list[list[int]],
        splits: list[str],
        seed: int,
        settled: Sequence[Pair] = (),
    ) -> None:
        rng = random.Random(seed)
        rng.shuffle(units)
        self.splits, self.all_units = (
            splits,
            [_Unit(rows, Counter(p for row in rows for p in pairs[row])) for rows in units],
        )
        self.units: dict[Pair, list[_Unit]] = defaultdict(list)
        for unit in self.all_units:
            for pair in unit.counts:
                self.units[pair].append(unit)
        self.movable = Counter(pair for unit in units for row in unit for pair in pairs[row])
        self.at_start = self.movable + Counter(settled)
        self.left, self.total = self.at_start.copy(), sum(bool(pairs[row]) for unit in units for row in unit)
        self.spare_images, self.effort = self.total // 2, _EFFORT * self.total
        self.partners = Counter(primitive for pair in self.left for primitive in enumerate(pair))
        whole = sorted(self.movable.keys() - set(settled))
        self.order = rng.sample(whole, len(whole))
        self.tries = iter(self.order)
        # A held-out pair's groups take images of other pairs along, which count towards those pairs' eighth.
        self.moved, self.taken_along = Counter[str](), Counter[str]()

    def deal(self, targets: Sequence[str], least_pairs: int) -> list[str]:
        for turn in range(max(least_pairs, round(PAIR_SHARE * len(self.order)))):
            for target in targets:
                if not self._hold_out_a_pair(target, self.tries, 2, within_share=True) and turn == 0:
                    # A primitive that is seen with one partner only cannot be told apart from it: the last resort.
                    any(self._hold_out_a_pair(target, iter(self.order), partners) for partners in (2, 1))
        for target in targets:
            self._hold_out_images(target)
        return self.splits

    def _hold_out_a_pair(self, target: str, pairs: Iterator[Pair], partners: int, within_share: bool = False) -> bool:
        for pair in pairs:
            units = [unit for unit in self.units[pair] if unit.is_waiting]
            size = sum(len(unit.rows) for unit in units)
            exceeds_share = size > self.left[pair] and self.moved[target] + size > HELD_OUT_SHARE * self.total
            if not 0 < size <= min(self.spare_images, self.effort) or (within_share and exceeds_share):
                continue
            self.effort -= size
            counts: Counter[Pair] = Counter()
            for unit in units:
                counts.update(unit.counts)
            if self._keeps_partners(counts, partners) and (partners > 1 or not self._isolates_a_pair(counts)):
                self.spare_images -= size
                self.taken_along[target] += sum(count for other, count in counts.items() if count < self.left[other])
                for unit in units:
                    self._move(unit, target)
                return True
        return False

    def _hold_out_images(self, target: str) -> None:
        # What a pair gives too much or too little, the next ones make up for.
        owed = 0.5 - min(self.taken_along[target], max(0, self.moved[target] - PAIR_SHARE * self.total))
        for pair, units in self.units.items():
            owed += IMAGE_SHARE * self.movable[pair] * (self.left[pair] > 0)
            for unit in units:
                if unit.is_waiting and owed >= 0.5 + len(unit.rows) / 2 and self._leaves_enough(unit):
                    self._move(unit, target)
                    owed -= len(unit.rows)
        # A large group is often the only one with some rare pair, which then becomes an unseen pair.
        for unit in self.all_units:
            wanted = min(owed - 0.5, HELD_OUT_SHARE * self.total - self.moved[target]) >= len(unit.rows) / 2
            is_first = not self.moved[target] and len(unit.rows) <= self.total / 3
            is_mixed = unit.is_waiting and len(unit.counts) > 1
            if is_mixed and (wanted or is_first) and self._keeps_partners(unit.counts, 1):
                self._move(unit, target)
                owed -= len(unit.rows)

    def _leaves_enough(self, unit: _Unit) -> bool:
        """Whether each of its pairs keeps a third of its images. Training only shrinks, so a no is final."""
        unit.drains_a_pair = unit.drains_a_pair or any(
            self.left[pair] - count < self.at_start[pair] / 3 for pair, count in unit.counts.items()
        )
        return not unit.drains_a_pair

    def _keeps_partners(self, counts: Counter[Pair], least: int) -> bool:
        gone = (pair for pair, count in counts.items() if count == self.left[pair])
        losses = Counter(primitive for pair in gone for primitive in enumerate(pair))
        return all(self.partners[primitive] - count >= least for primitive, count in losses.items())

    def _isolates_a_pair(self, counts: Counter[Pair]) -> bool:
        """Whether a pair's names would be left with only each other, as on a diagonal, and so stay confounded."""
        gone = {pair for pair, count in counts.items() if count == self.left[pair]}
        losses = Counter(primitive for pair in gone for primitive in enumerate(pair))
        return any(
            not losses.keys().isdisjoint(enumerate(pair))
            and all(self.partners[primitive] - losses[primitive] == 1 for primitive in enumerate(pair))
            for pair, count in self.left.items()
            if count and pair not in gone
        )

    def _move(self, unit: _Unit, target: str) -> None:
        self.left.subtract(unit.counts)
        self.partners.subtract(
            primitive for pair in unit.counts if not self.left[pair] for primitive in enumerate(pair)
        )
        self.moved[target] += len(unit.rows)
        unit.is_waiting = False
        for row in unit.rows:
            self.splits[row] = target
