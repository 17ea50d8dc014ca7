import pytest
import torch
from hypothesis import given

from cocge_pyg import CocgeError, CompositionSpace
from tests.helpers import spaces

SEEN = [("sliced", "pear"), ("ripe", "apple"), ("orange", "orange")]


def test_without_unseen_pairs_the_world_is_open():
    space = CompositionSpace.from_pairs(SEEN)
    assert (space.states, space.objects) == (("orange", "ripe", "sliced"), ("apple", "orange", "pear"))
    assert space.is_open
    assert space.num_pairs == 9
    assert space.decode(space.seen_ids) == sorted(SEEN)


def test_a_closed_world_holds_the_listed_pairs_once():
    space = CompositionSpace.from_pairs(SEEN * 2, [("sliced", "apple"), ("ripe", "apple")])
    assert space.decode(space.pair_ids) == sorted([*SEEN, ("sliced", "apple")])
    assert len(space.seen_ids) == 3
    assert not CompositionSpace.from_pairs(SEEN, []).is_open


@given(spaces())
def test_names_and_records_round_trip(space):
    assert torch.equal(space.encode(space.decode(space.pair_ids)), space.pair_ids)
    assert CompositionSpace.from_dict(space.to_dict()) == space


@pytest.mark.parametrize(
    ("seen", "unseen", "message"),
    [
        ([], None, "no seen pairs"),
        (["ab"], None, "not a pair of names"),
        ([(1, 2)], None, "not a pair of names"),
        (SEEN, [("rotten", "apple")], "No seen pair has the state 'rotten'"),
        (SEEN, [("ripe", "plum")], "No seen pair has the object 'plum'"),
    ],
)
def test_bad_pairs_are_named(seen, unseen, message):
    with pytest.raises(CocgeError, match=message):
        CompositionSpace.from_pairs(seen, unseen)


def test_a_negative_id_does_not_wrap_around():
    with pytest.raises(CocgeError, match="No pair has the id -1"):
        CompositionSpace.from_pairs(SEEN).decode([-1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("aba", "xy", [0]), "state 'a' is listed twice"),
        (("ab", "xx", [0]), "object 'x' is listed twice"),
        (("ab", "xy", [0, 4]), "seen_ids holds 4. Ids run from 0 to 3"),
        (("ab", "xy", [0], [-1]), "unseen_ids holds -1"),
        (("ab", "xy", [0.5]), "Give integer ids"),
        (("ab", "xy", [True, False, False, True]), "Give integer ids"),
    ],
)
def test_repeated_names_and_ids_outside_the_grid_are_refused(arguments, message):
    with pytest.raises(CocgeError, match=message):
        CompositionSpace(*arguments[:2], *map(torch.tensor, arguments[2:]))
