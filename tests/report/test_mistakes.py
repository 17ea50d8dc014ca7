import pytest

from cocge_pyg.report.mistakes import confusions, coverage_curve, coverage_table, tallies


def test_the_label_with_the_most_errors_leads_and_not_the_one_with_one_photo():
    names = tallies(list("aaaaaabcc"), list("aaaccbacc"))
    assert [(row.label, row.images, row.errors, row.recall) for row in names] == [
        ("a", 6, 3, 50),
        ("b", 1, 1, 0),
        ("c", 2, 0, 100),
    ]
    assert [(row.label, answer, times) for row, answer, times in confusions(names, 2)] == [("a", "c", 2), ("a", "b", 1)]


def test_coverage_keeps_the_answers_that_predict_would_not_mark_unsure():
    chances, right = [0.1, 0.85, 0.5, 0.6], [False, True, False, True]
    table = {row.threshold: (row.answered, row.accuracy.percent) for row in coverage_table(chances, right)}
    assert (table[0], table[0.5], table[0.6]) == ((100, 50), (75, pytest.approx(200 / 3)), (50, 100))
    assert max(table) == 0.8
    assert coverage_curve(chances, right) == [(50, 100), (75, pytest.approx(200 / 3)), (100, 50)]
