from pathlib import Path

from cocge_pyg import train
from cocge_pyg.store.folder import RunFolder
from tests.helpers import quick_config


def test_a_log_that_a_spreadsheet_holds_open_does_not_end_training(shapes, tmp_path, monkeypatch, caplog):
    replace = Path.replace

    def as_on_windows(path, target):
        if Path(target).name == "log.csv":
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", as_on_windows)
        assert len(train(shapes, tmp_path, quick_config(epochs=2)).history) == 2
    assert caplog.text.count("log.csv is open in another program") == 1
    train(shapes, tmp_path, resume=True)
    assert [row["epoch"] for row in RunFolder(tmp_path).read_log()] == [1, 2]


def test_a_file_in_place_of_a_run_is_called_a_file(labels, cocge):
    assert "is a file, not a run" in cocge("inspect", labels, "--columns=file,colour,shape", "--split-from", labels)[2]
