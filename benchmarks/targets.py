"""The ratios that the project holds itself to, at C-GQA's size."""

import math
from dataclasses import dataclass
from typing import Any

from sizes import PRODUCT_FLOP

# The products of an exact step with nothing recomputed: 3 of P x 301 x 256, and 2 of P x 301 x 301.
STEP_FLOP = 230e9


@dataclass(frozen=True)
class Target:
    low: float = 0.0
    high: float = math.inf

    def verdict(self, name: str, value: float | None) -> str:
        goal = f"at least {self.low}" if self.low else f"at most {self.high}"
        if value is None:
            return f"{name:<26}not measured"
        return f"{name:<26}{value:8.3f}  {'met' if self.low <= value <= self.high else 'MISSED':<7}({goal})"


TARGETS = {
    "exact_speedup": Target(low=3),
    "exact_share_of_peak": Target(low=0.72),
    "gcnconv_speedup": Target(low=1.2),
    "sampled_speedup": Target(low=30),
    "exact_memory_ratio": Target(high=0.2),
    "evaluation_over_product": Target(high=1.5),
    "build_over_step": Target(high=0.1),
    "feasibility_over_step": Target(high=0.1),
    "tenfold_time_ratio": Target(high=11),
    "tenfold_peak_gib": Target(high=4),
}


def ratios(rows: list[dict[str, Any]]) -> dict[str, float | None]:
    """``None`` where a side was not measured. The baseline is the faster of its two sparse layouts."""
    measured = {(row["variant"], row["size"]): row for row in rows if "seconds" in row}
    # Rows from different parts of a group are compared through the step that ran beside each of them.
    if common := measured.get(("exact", "cgqa"), {}).get("yardstick_seconds"):
        for job, row in measured.items():
            measured[job] = row | {"seconds": row["seconds"] * common / row.get("yardstick_seconds", common)}
    absent = dict.fromkeys(("seconds", "peak_bytes", "idle_bytes"), math.nan)

    def fastest(*variants: str, size: str = "cgqa") -> dict[str, Any]:
        found = [measured[variant, size] for variant in variants if (variant, size) in measured]
        return min(found, key=lambda row: row["seconds"], default=absent)

    def seconds(*variants: str) -> float:
        return float(fastest(*variants)["seconds"])

    baseline, exact = fastest("written_out", "written_out_coo"), fastest("exact")
    tenfold = fastest("exact", size="tenfold")
    values = {
        "exact_speedup": baseline["seconds"] / exact["seconds"],
        "exact_share_of_peak": (STEP_FLOP / exact["seconds"]) / (PRODUCT_FLOP / seconds("product")),
        "gcnconv_speedup": baseline["seconds"] / seconds("gcnconv_csr", "gcnconv_edge_index", "gcnconv_torch_sparse"),
        "sampled_speedup": baseline["seconds"] / seconds("sampled"),
        "exact_memory_ratio": (exact["peak_bytes"] - exact["idle_bytes"])
        / (baseline["peak_bytes"] - baseline["idle_bytes"]),
        "evaluation_over_product": seconds("evaluation") / seconds("evaluation_product"),
        "build_over_step": seconds("build") / baseline["seconds"],
        "feasibility_over_step": seconds("feasibility") / baseline["seconds"],
        "tenfold_time_ratio": tenfold["seconds"] / exact["seconds"],
        "tenfold_peak_gib": tenfold["peak_bytes"] / 2**30,
        "two_rank_speedup": seconds("exact_one_thread") / seconds("exact_two_ranks"),
    }
    return {name: None if math.isnan(value) else value for name, value in values.items()}
