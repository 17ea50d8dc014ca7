"""Draw the table of ``few_labels.py``, for the README. It needs the extra ``plots``."""

from matplotlib import pyplot
from runner import RESULTS, read_table

LINES = {"predict": "cocge train", "logistic_regression": "an untuned logistic regression for each label"}


def main() -> None:
    rows = sorted(read_table(RESULTS / "few_labels.csv"), key=lambda row: int(row["labels"]))
    sizes, (figure, axes) = (
        [int(row["labels"]) for row in rows],
        pyplot.subplots(figsize=(6, 3.2), layout="constrained"),
    )
    for column, label in LINES.items():
        means, deviations = ([float(row[name] or 0) for row in rows] for name in (column, f"{column}_std"))
        axes.errorbar(sizes, means, deviations, label=label, marker="o", capsize=3)
    axes.set(xscale="log", xlabel="labelled photos", ylabel="both names right, %", ylim=(0, None))
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(RESULTS / "few_labels.png", dpi=110)


if __name__ == "__main__":
    main()
