"""Draw the tables of ``few_labels.py`` and ``language.py``, for the README. It needs the extra ``plots``."""

from matplotlib import pyplot
from runner import RESULTS, read_table

LINES = [
    ("few_labels_names", "predict", "cocge train, with a list of the names"),
    ("few_labels", "predict", "cocge train"),
    ("few_labels", "logistic_regression", "an untuned logistic regression for each label"),
]


def main() -> None:
    figure, axes = pyplot.subplots(figsize=(6.4, 3.6), layout="constrained")
    for table, column, label in LINES:
        rows = sorted(read_table(RESULTS / f"{table}.csv"), key=lambda row: int(row["labels"]))
        sizes, means, bars = ([float(row[name] or 0) for row in rows] for name in ("labels", column, f"{column}_std"))
        axes.errorbar(sizes, means, bars, label=label, marker="o", capsize=3)
    zero_shot = next(row for row in read_table(RESULTS / "no_labels.csv") if row["given"] == "the encoder alone")
    axes.axhline(float(zero_shot["predict"]), color="grey", linestyle="--", label="zero-shot SigLIP 2")
    axes.set(xscale="log", xlabel="labelled photos", ylabel="both names right, %", ylim=(0, 60))
    axes.set_xticks(sizes, [f"{size:,.0f}" for size in sizes])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right", fontsize=9)
    figure.savefig(RESULTS / "few_labels.png", dpi=110)


if __name__ == "__main__":
    main()
