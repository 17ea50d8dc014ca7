"""What ``cocge score`` says where the published grid alone would mislead."""

import json

import numpy as np
import pytest


@pytest.fixture
def score(cocge, tmp_path):
    def run(seen_leads, unseen_gaps, *flags):
        """Column 0 is seen and column 1 unseen. Each number is how far a row's seen score lies above its unseen."""
        leads = np.array([*seen_leads, *unseen_gaps], dtype=float)
        target = [0] * len(seen_leads) + [1] * len(unseen_gaps)
        np.savez(tmp_path / "s.npz", scores=np.stack([leads, 0 * leads], 1), target=target, seen=[True, False])
        status, out, err = cocge("score", tmp_path / "s.npz", *flags)
        assert status == 0, err
        return json.loads(out) if "--json" in flags else out + err

    return run


def test_the_exact_mean_stands_beside_the_grids_and_the_curve_comes_on_request(score):
    rows = [5, 5], [1, 2]
    figures = score(*rows, "--json")
    assert (figures["best_hm"], figures["exact_hm"], figures["exact_bias"]) == pytest.approx((200 / 3, 100, 3.5))
    assert "exact_curve" not in figures
    assert "66.67  (exact, over all biases: 100.00)" in score(*rows)
    curve = score(*rows, "--json", "--whole-curve")["exact_curve"]
    assert (curve["seen"], curve["unseen"]) == ([100, 100, 100, 0], [0, 50, 100, 100])
    assert score(*rows, "--whole-curve").splitlines()[-2].split() == ["3.5", "100.00", "100.00"]


def test_the_text_says_that_every_seen_row_is_right_where_the_grid_shows_none(score):
    text = score([1, 2], [3, 4])
    assert "0.00  (exact, over all biases: 100.00)" in text
    assert "every sample of a seen pair is right" in text


def test_scores_smaller_than_the_grids_offset_get_a_warning(score):
    assert "offset of 0.0001 changes the result" in score([5e-6, 6e-6], [1e-6, 2e-6])
    assert "offset" not in score([5, 6], [1, 2])


def test_a_pointer_in_place_of_the_scores_is_named(cocge, tmp_path):
    (tmp_path / "s.npz").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "s.npz is a Git LFS pointer" in cocge("score", tmp_path / "s.npz")[2]
