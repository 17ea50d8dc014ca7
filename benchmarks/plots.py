"""Draw scaling.py's report."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from sizes import SIZES

LINES = {
    "dense": ("dense adjacency", "#999999", ":"),
    "written_out": ("written out", "#000000", "-"),
    "gcnconv_edge_index": ("GCNConv, edge_index", "#E69F00", ":"),
    "gcnconv_torch_sparse": ("GCNConv, torch-sparse", "#CC79A7", "--"),
    "gcnconv_csr": ("GCNConv, CSR", "#D55E00", "--"),
    "exact": ("factored, exact", "#0072B2", "-"),
    "exact_recompute": ("factored, exact, no budget", "#56B4E9", ":"),
    "sampled": ("factored, sampled", "#009E73", "-"),
}


def draw(report: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    time, memory = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    for variant, (label, colour, style) in LINES.items():
        rows = [row for row in report["measurements"] if row["variant"] == variant and "seconds" in row]
        rows.sort(key=lambda row: row["pairs"])
        if rows:
            pairs, look = [row["pairs"] for row in rows], {"color": colour, "linestyle": style, "marker": "."}
            time.loglog(pairs, [row["seconds"] for row in rows], label=label, **look)
            memory.loglog(pairs, [(row["peak_bytes"] - row["idle_bytes"]) / 2**30 for row in rows], **look)
    for axes, title in (time, "Seconds a step"), (memory, "Peak GiB, less the import"):
        axes.set_title(title)
        axes.set_xticks(
            [size.pairs for size in SIZES.values()], [f"{n}\n{s.pairs:,}" for n, s in SIZES.items()], size=8
        )
        axes.set_xticks([], minor=True)
        axes.set_xlabel("pairs")
        axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.suptitle("{device}, {threads} threads, torch {torch}".format(**report["machine"]), size=9)
    figure.savefig(path, dpi=110)
