import shutil

import pytest

from tests.helpers import run_python


@pytest.mark.slow
def test_redirected_output_is_utf8_whatever_the_code_page(finished, shapes, tmp_path):
    photo = shutil.copy(next((shapes / "images").glob("*/*")), tmp_path / "żółw.png")
    result = run_python("-m", "cocge_pyg", "predict", finished.folder, photo, "--csv", PYTHONIOENCODING="cp1252")
    assert "żółw.png" in result.stdout


def test_errors_and_logs_do_not_pass_terminal_codes(tmp_path, cocge):
    status, _, err = cocge("train", tmp_path / "a\x1b[2Jb.csv", "--out", tmp_path / "run")
    assert status == 1
    assert "a\\x1b[2Jb.csv" in err


def test_train_recommends_only_flags_that_it_has(data, tmp_path, cocge):
    shutil.rmtree(data / "images")
    status, _, err = cocge("train", data, "--out", tmp_path / "run", "--backbone", "small-cnn")
    assert status == 1
    assert "--features" in err
    assert "--data" not in err
