import re
import runpy
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "examples"


def test_verbs_and_objects_recognises_the_new_pairs(capsys):
    runpy.run_path(str(FOLDER / "verbs_and_objects.py"))
    assert len(re.findall(r"^(\w+ \w+) -> \1 .*seen: False", capsys.readouterr().out, re.MULTILINE)) == 3


def test_the_plain_loop_generalises():
    assert runpy.run_path(str(FOLDER / "plain_pyg_loop.py"))["result"].auc > 80
