import pytest
import torch

from cocge_pyg import TensorBoardCallback, fit, train
from tests.helpers import quick_config


def without_time(history):
    return [{name: value for name, value in row.items() if name != "seconds"} for row in history]


def test_a_callback_sees_each_epoch_and_changes_nothing(shapes, finished, tmp_path):
    reports = []

    def callback(report):
        assert not report.model.training
        assert len((report.folder / "log.csv").read_text().splitlines()) == report.epoch + 1
        torch.rand(5)
        reports.append(report)

    result = train(shapes, tmp_path, quick_config(), callbacks=[callback])
    assert [report.figures for report in reports] == result.history
    assert [report.is_last for report in reports] == [False] * (len(reports) - 1) + [True]
    assert max(report.epoch for report in reports if report.is_best) == result.best["epoch"]
    assert without_time(result.history) == without_time(finished.history)


def test_tensorboard_gets_the_figures_of_a_training_and_of_its_refit(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    pairs = [(state, object_) for state in "abcd" for object_ in "wxyz"] * 10
    reports = []
    fit(torch.randn(len(pairs), 8), pairs, epochs=2, callbacks=[reports.append, TensorBoardCallback(tmp_path)])
    for folder, refit in (tmp_path, False), (tmp_path / "refit", True):
        written = events.EventAccumulator(str(folder)).Reload()
        losses = [report.figures["loss"] for report in reports if report.is_refit == refit]
        assert losses
        assert [event.value for event in written.Scalars("train/loss")] == pytest.approx(losses)
        assert ("val/auc" in written.Tags()["scalars"]) != refit
