import pytest

from cocge_pyg import CocgeError, Config, Predictor
from tests.helpers import QUICK_FLAGS

PRIOR = {"red": {"hat": 0.5, "=bag": -0.25}, "light blue": {"=bag": 1.0}}


@pytest.mark.parametrize(
    "text",
    [
        "state / object,hat,'=bag\nred,0.5000,-0.2500\nlight blue,,1.0000\n",
        "\ufeffMy prior;;\r\n;hat;=bag\r\n\r\nred;0,5;\u22120,25\r\nlight\u00a0blue ;NA;1\r\n",
        "\that\t=bag\t\nred\t5e-1\t-.25\t\nlight blue\t\t+1\t\n",
    ],
)
def test_a_matrix_reads_the_same_however_it_was_saved(text, tmp_path):
    (tmp_path / "prior.csv").write_bytes(text.encode())
    assert Config.create(prior=tmp_path / "prior.csv").prior == PRIOR


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",hat,bag\nred,0.5,2\n", "line 2, column 'bag': 2 is out of range"),
        ("state,object,rho\nred,hat,0.5\n", "line 2, column 'object': 'hat' is not a number. Write the objects"),
        (",hat,bag\nred,0,5,0,2\n", "line 2: a value stands under no object"),
        (",hat,bag\nred,0.5\n", "line 2: there are fewer cells"),
        (",hat,hat\nred,0,0\n", "line 1: there are two columns 'hat'"),
        (",hat\nred,0\nred,1\n", "line 3: a second row for 'red'"),
        ("", "holds no matrix"),
    ],
)
def test_a_bad_matrix_names_its_line(text, message, tmp_path):
    (tmp_path / "prior.csv").write_text(text)
    with pytest.raises(CocgeError, match=f"prior.csv.*{message}"):
        Config.create(prior=tmp_path / "prior.csv")


def test_one_runs_feasibility_is_another_runs_prior(own_run, labels, tmp_path, cocge):
    prior = tmp_path / "prior.csv"
    prior.write_text(cocge("feasibility", own_run, "--csv")[1], encoding="utf-8")
    flags = ["--columns", "file,colour,shape", "--preset", "none", "--epochs", 1, *QUICK_FLAGS]
    assert cocge("train", labels, "--out", tmp_path / "run", *flags, "--set", f"prior={prior}")[0] == 0
    prior.unlink()
    first, second = (Predictor.load(run).feasibility for run in (own_run, tmp_path / "run"))
    assert (first - second).abs().max() < 1e-4
