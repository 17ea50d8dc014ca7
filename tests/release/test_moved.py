"""The import paths of 0.1.0 still work."""

from importlib import import_module

import pytest

import cocge_pyg
from cocge_pyg._moved import MOVED
from tests.helpers import run_python

PUBLIC_HOMES = {
    "checkpoint": "Checkpoint",
    "config": "Config",
    "evaluation": "Evaluation evaluate evaluate_model",
    "fitting": "fit",
    "graph": "AddEdges ApplyFeasibility EdgeType EdgeWeights NodeType build_graph to_heterogeneous",
    "inspection": "Inspection inspect_data",
    "knowledge": "Knowledge",
    "metrics": "CompositionMetric Curve Metrics",
    "predictor": "Choice Match Prediction Predictor",
    "rho": "feasibility hard_mask",
    "space": "CompositionSpace",
    "training": "TrainingResult train",
    "zero_shot": "evaluate_zero_shot",
}


@pytest.mark.parametrize("old", MOVED)
def test_an_old_path_gives_the_very_objects_of_the_new_one(old):
    alias, home = import_module(old), import_module(MOVED[old])
    names = [name for name in vars(home) if not name.startswith("_")]
    assert names
    assert [name for name in names if getattr(alias, name) is not getattr(home, name)] == []


@pytest.mark.parametrize("old", PUBLIC_HOMES)
def test_a_public_name_is_still_in_its_old_module(old):
    for name in PUBLIC_HOMES[old].split():
        assert getattr(import_module(f"cocge_pyg.{old}"), name) is getattr(cocge_pyg, name)


def test_old_paths_work_as_a_programs_first_imports():
    program = "import cocge_pyg.space; from cocge_pyg.runs import RunFolder; print(cocge_pyg.space.Pair, RunFolder)"
    assert run_python("-c", program).stdout == "tuple[str, ...] <class 'cocge_pyg.runs.folder.RunFolder'>\n"
