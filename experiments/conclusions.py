"""The paper's comparisons on other data, from the draws that the table scripts wrote with --resamples."""

import argparse
from pathlib import Path

import torch
from bootstrap import interval
from draws import Draws, read_draws
from runner import RESULTS, read_table, run_script, write_table

from cocge_pyg import CocgeError

_PAPERS_EDGES, _PLAIN_EDGES = "Co-CGE_ff s<->o=rho;p->c=rho;c->p=1", "Co-CGE_ff s<->o=1;p->c=1;c->p=1"
_EXACT = "Co-CGE_ff negatives=all"
_PUBLISHED = {"table2": "II", "table3": "III", "table4": "IV", "table5": "V", "table6": "VI"}
# The claim, the table, the row that it expects to be better, and the one that it expects to be worse.
CLAIMS = [
    ("The graph beats CompCos in the closed world", "table2", "Co-CGE_cw_ff", "CompCos_cw"),
    ("Cosines beat CGE's dot product", "table2", "Co-CGE_cw_ff", "CGE_ff"),
    ("Words beat two separate classifiers", "table3", "WordEmbedding mean", "VisualProduct"),
    ("The graph beats fixed words", "table3", "CGE", "WordEmbedding mean"),
    ("Co-CGE's graph beats fixed words", "table3", "Co-CGE_cw", "WordEmbedding mean"),
    ("Self-loops help", "table3", "CGE s<->o=0", "CGE s<->o=0;self_loop=0"),
    ("State-object edges help", "table3", "CGE", "CGE s<->o=0"),
    ("Co-CGE beats CompCos in the open world", "table4", "Co-CGE_ff", "CompCos"),
    ("Co-CGE beats its closed-world training", "table4", "Co-CGE_ff", "Co-CGE_cw_ff"),
    ("Open-world training helps CompCos", "table5", "CompCos margin=none", "CompCos_cw"),
    ("Margins help", "table5", "CompCos margin=constant", "CompCos margin=none"),
    ("The margins' warm-up helps", "table5", "CompCos margin=warmup", "CompCos margin=constant"),
    ("The mean of both terms beats the states' rho", "table5", "CompCos rho=mean", "CompCos rho=state"),
    ("The mean of both terms beats the objects' rho", "table5", "CompCos rho=mean", "CompCos rho=obj"),
    ("The mean of both terms beats their maximum", "table5", "CompCos rho=mean", "CompCos rho=max"),
    ("Edges that are weighted by feasibility help", "table5", _PAPERS_EDGES, _PLAIN_EDGES),
    ("A hard mask helps a closed-world model", "table6", "CompCos_cw mask=Co-CGE", "CompCos_cw mask=none"),
    ("Co-CGE's mask beats CompCos'", "table6", "CompCos_cw mask=Co-CGE", "CompCos_cw mask=CompCos"),
    ("Not in the paper: a hard mask helps Co-CGE itself", "table6", "Co-CGE mask=Co-CGE", "Co-CGE mask=none"),
    ("Not in the paper: link prediction is the better rho", "table4", "Co-CGE_links", "Co-CGE_ff"),
    ("Not in the paper: the default model beats Co-CGE", "table4", "Default", "Co-CGE_ff"),
    ("Not in the paper: the exact loss beats 4,096 sampled pairs", "sampled_loss", _EXACT, "Co-CGE_ff negatives=4096"),
    ("Not in the paper: the exact loss beats 256 sampled pairs", "sampled_loss", _EXACT, "Co-CGE_ff negatives=256"),
]


def judged(better: Draws, worse: Draws) -> dict[str, str]:
    if better.resampled.shape != worse.resampled.shape:
        raise CocgeError("Two rows have different numbers of draws. Measure both with the same --resamples.")
    gains = better.resampled - worse.resampled
    low, high = gains.quantile(torch.tensor([0.025, 0.975])).tolist()
    verdict = "yes" if low > 0 else "no, the reverse" if high < 0 else "inside the noise"
    return {"auc": f"{better.auc:.2f} against {worse.auc:.2f}", "gain": interval(gains), "holds": verdict}


def in_the_paper(table: str, *labels: str) -> str:
    """The two rows' published AUCs, from C-GQA where the table has it."""
    rows = [row for row in read_table(RESULTS.parent / "published.csv") if row["table"] == _PUBLISHED.get(table)]
    for dataset in "cgqa", "mit-states":
        aucs = {f"{row['method']} {row['variant']}".strip(): row["auc"] for row in rows if row["dataset"] == dataset}
        if all(map(aucs.get, labels)):
            return f"{' against '.join(aucs[label] for label in labels)} on {dataset}"
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS, help="where the table scripts wrote")
    out, lines = parser.parse_args().out, []
    for claim, table, better, worse in CLAIMS:
        draws = read_draws(out / "draws" / f"{table}.csv")
        for dataset in dict.fromkeys(dataset for dataset, row in draws if row == better and (dataset, worse) in draws):
            line = {"dataset": dataset, "claim": claim, "published": in_the_paper(table, better, worse)}
            lines.append(line | judged(draws[dataset, better], draws[dataset, worse]))
    caption = "A gain in AUC is a 95% interval from a paired bootstrap of the photos, for the mean over the seeds."
    write_table(out / "conclusions.csv", sorted(lines, key=lambda line: line["dataset"]), caption=caption)


if __name__ == "__main__":
    run_script(main)
