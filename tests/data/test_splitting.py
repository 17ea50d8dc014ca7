import hashlib
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cocge_pyg.data import splitting
from cocge_pyg.data.copies import joined_keys
from cocge_pyg.data.splitting import assign_splits, extend_splits


def uneven_pairs(count, side, seed=0):
    rng = random.Random(seed)
    return [(f"s{int(side * rng.random() ** 2)}", f"o{int(side * rng.random() ** 2)}") for _ in range(count)]


def held(pairs, splits, name):
    return {pair for pair, split in zip(pairs, splits, strict=True) if split == name}


def test_a_small_grid_keeps_more_than_a_diagonal():
    pairs = [(state, object_) for state in "ab" for object_ in "xy"] * 8
    for seed in range(8):
        splits = assign_splits(pairs, [""] * 32, [""] * 32, seed)
        assert len({pair for pair, split in zip(pairs, splits, strict=True) if split == "train"}) == 3


def test_without_groups_the_split_is_that_of_release_0_1_0():
    splits = []
    for seed, (count, side) in enumerate([(40, 12), (300, 6), (900, 25)] * 4):
        given_splits = ["test" if row % 5 == 0 else "train" for row in range(count)] if seed % 2 else [""] * count
        splits += assign_splits(uneven_pairs(count, side, seed), [""] * count, given_splits, seed)
    assert hashlib.sha256("".join(splits).encode()).hexdigest()[:16] == "1e509064bb7a0a4e"


@pytest.mark.parametrize(("side", "group_size"), [(6, 3), (10, 3), (40, 3), (40, 150)])
def test_groups_that_span_pairs_leave_the_usual_share(side, group_size):
    pairs = uneven_pairs(3000, side)
    splits = assign_splits(pairs, [str(row // group_size) for row in range(3000)], [""] * 3000, 0)
    shares = {name: count / 3000 for name, count in Counter(splits).items()}
    assert shares == pytest.approx({"train": 0.56, "val": 0.22, "test": 0.22}, abs=0.05)
    assert held(pairs, splits, "val") - held(pairs, splits, "train")


def test_the_work_with_few_large_groups_is_linear(monkeypatch):
    counted, keeps_partners = [], splitting._Pool._keeps_partners

    def counting(pool, counts, least):
        counted.append(len(counts))
        return keeps_partners(pool, counts, least)

    monkeypatch.setattr(splitting._Pool, "_keeps_partners", counting)
    # Each group has an object of its own, so every attempt to hold one out fails.
    pairs = [(f"own{row}",) * 2 for row in range(20)] + uneven_pairs(7980, 60)
    assert set(assign_splits(pairs, [str(row % 20) for row in range(8000)], [""] * 8000, 0)) == {"train"}
    assert 0 < sum(counted) < 25 * 8000


def test_copies_join_groups():
    keys = joined_keys(["a", "b", "b", "", "", "c", "", "d"], ["1", "1", "2", "2", "", "", "3", "3"])
    assert [keys.index(key) for key in keys] == [0, 0, 0, 0, 4, 5, 6, 6]
    assert (keys[4], keys[5]) == ("", "c")


@given(st.integers(0, 99), st.integers(1, 300), st.sampled_from([1, 3]))
def test_more_images_keep_the_earlier_split_its_unseen_pairs_and_its_groups(seed, more, group_size):
    pairs, none = uneven_pairs(200 + more, 9, seed), [""] * (200 + more)
    groups = [str(row // group_size) for row in range(len(pairs))]
    earlier = assign_splits(pairs[:200], groups[:200], none[:200], seed)
    splits = extend_splits(pairs, groups, none, earlier + none[200:], seed + 1)
    assert splits[:200] == earlier
    assert len(set(zip(groups, splits, strict=True))) == len(set(groups))
    assert {name for pair in held(pairs, splits, "train") for name in pair} == {name for pair in pairs for name in pair}
    if group_size == 1:
        assert not (set(pairs[:200]) - held(pairs[:200], earlier, "train")) & held(pairs, splits, "train")


def test_new_images_are_dealt_in_the_usual_shares_or_as_given():
    pairs, none = uneven_pairs(4000, 15), [""] * 4000
    kept = assign_splits(pairs[:2000], none[:2000], none[:2000], 0) + none[2000:]
    old, new = Counter(kept[:2000]), Counter(extend_splits(pairs, none, none, kept, 0)[2000:])
    assert dict(new) == pytest.approx(dict(old), abs=80)
    given_splits = none[:2000] + ["train", "val", "test", "train"] * 500
    assert extend_splits(pairs, none, given_splits, kept, 0) == kept[:2000] + given_splits[2000:]
