"""What the choice of the epoch is worth: the test AUC of the kept epoch, and of those that other rules would keep.

It trains frozen runs of Tables II and IV, which those scripts then reuse. The test never chooses what a run keeps.
"""

import json
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

from rows import Row
from runner import World, run_script, summary
from study import Study

from cocge_pyg import CocgeError, Config, EpochReport, evaluate, evaluate_model, hard_mask
from cocge_pyg.datasets import FeatureDataset, Splits

ROWS = [Row("CompCos"), Row("CGE_ff"), Row("Co-CGE_ff")]
TABLES: dict[World, str] = {"open": "IV", "closed": "II"}
RULES = ("own_world", "patience_20", "best_on_test")
_FILE, _PATIENCE = "aucs.jsonl", 20


class EpochAucs:
    """A callback that notes each epoch's AUCs in the run's folder, as ``val_open``, ``test_closed`` and so on."""

    def __init__(self, data: Splits, config: Config) -> None:
        self.parts = {
            (split, world): FeatureDataset(data, split, config.updated(world=world))
            for split, world in product(("val", "test"), TABLES)
        }

    def __call__(self, report: EpochReport) -> None:
        assert report.folder is not None
        model, threshold, aucs = report.model, report.figures["threshold"], {}
        for (split, world), part in self.parts.items():
            candidates, features = part.candidates, part.features.to(model.seen_ids.device)
            if world == "open" and threshold is not None:
                rho = model.feasibility()
                assert candidates is not None
                assert rho is not None
                candidates = candidates & hard_mask(model.space, rho, threshold).cpu()
            if world == "closed" or model.space.is_open:
                aucs[f"{split}_{world}"] = evaluate_model(model, features, part.labels, candidates).auc
        with (report.folder / _FILE).open("a", encoding="utf-8") as file:
            print(json.dumps({"epoch": report.epoch, **aucs}), file=file)


def read_aucs(run: Path) -> list[dict[str, float]]:
    if not (run / _FILE).exists():
        raise CocgeError(f"{run} was trained by another script, which tests no epoch. Give --runs a new folder.")
    return [json.loads(line) for line in (run / _FILE).read_text(encoding="utf-8").splitlines()]


def by_rule(epochs: Sequence[Mapping[str, float]], world: World) -> dict[str, float]:
    """The test AUC of the epoch that each of ``RULES`` chooses."""
    val, test = ([epoch[f"{split}_{world}"] for epoch in epochs] for split in ("val", "test"))
    patient = 0
    for epoch, auc in enumerate(val):
        if auc > val[patient] and epoch - patient <= _PATIENCE:
            patient = epoch
    return dict(zip(RULES, (test[val.index(max(val))], test[patient], max(test)), strict=True))


def main() -> None:
    study = Study("kept_epochs", "IV", __doc__, ["ut-zappos"])
    study.args.frozen, lines = True, []
    for name, data in study.datasets.items():
        if data is None:
            continue
        study.args.callbacks = [EpochAucs(data, study.config(name, ROWS[0], "open"))]
        for world, table in TABLES.items():
            for row, runs in zip(ROWS, study.runs(name, ROWS, world), strict=True):
                epochs = [read_aucs(run) for run in runs]
                chosen = [by_rule(aucs, world) for aucs in epochs]
                kept = [evaluate(run, split="test", world=world, data=data).to_dict() for run in runs]
                line = study.line(name, row, kept, ["auc"], table) | {"variant": world}
                for rule in RULES:
                    line |= summary(rule, [aucs[rule] for aucs in chosen])
                best = f"{max(aucs['best_on_test'] for aucs in chosen):.2f}" if runs else ""
                lines.append(line | {"best_of_all": best, "epochs": " ".join(str(len(aucs)) for aucs in epochs)})
    study.write(lines)


if __name__ == "__main__":
    run_script(main)
