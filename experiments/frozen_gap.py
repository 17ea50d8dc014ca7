"""What the ResNet's weights, the photos' padding and the training length each do to frozen Co-CGE on UT-Zappos."""

from dataclasses import replace
from pathlib import Path

from runner import all_trained, argument_parser, run_script, summary, write_table

from cocge_pyg import Config, evaluate
from cocge_pyg.datasets import Split, Splits, load_splits
from cocge_pyg.scripting import read_log

ORIGINAL, RETRAINED = "microsoft/resnet-18", "resnet18.a1_in1k"
INPUTS = [(RETRAINED, "square"), (ORIGINAL, "square"), (ORIGINAL, "unpadded")]
SHORT, LONG = 40, 60


def quarter(dataset: Splits) -> Splits:
    """Every fourth training image, and no test image: extracting features is most of the cost."""
    train = replace(dataset.train, images=dataset.train.images[::4], labels=dataset.train.labels[::4])
    return replace(dataset, train=train, test=Split((), (), dataset.test.pairs))


def figures(runs: list[Path], data: Splits, split: str) -> dict[str, object]:
    row: dict[str, object] = {}
    for world in "open", "closed":
        row |= summary(f"{split}_{world}", [evaluate(r, split=split, world=world, data=data).metrics.auc for r in runs])
    return row


def main() -> None:
    parser = argument_parser(__doc__, data="the square edition's folder")
    parser.add_argument("--unpadded", type=Path, required=True, help="the folder that unpad_zappos.py wrote")
    parser.add_argument("--parts", nargs="+", choices=["inputs", "length"], default=["inputs", "length"])
    args = parser.parse_args()
    photos = {"square": load_splits(args.data), "unpadded": load_splits(args.unpadded)}

    def runs(data: Splits, backbone: str, epochs: int) -> list[Path]:
        config = Config.create("ut-zappos", backbone=backbone, epochs=epochs, dropout_on="primitives")
        return all_trained(data, [config.updated(seed=seed) for seed in args.seeds], args)

    if "inputs" in args.parts:
        table = []
        for backbone, edition in INPUTS:
            data = quarter(photos[edition])
            table.append({"weights": backbone, "photos": edition} | figures(runs(data, backbone, SHORT), data, "val"))
        caption = f"Validation AUC after {SHORT} epochs on a quarter of the training images."
        write_table(args.out / "frozen_inputs.csv", table, caption=caption)
    if "length" in args.parts:
        data = photos["square"]
        long = runs(data, ORIGINAL, LONG)
        logs = [[row["auc"] for row in read_log(run)] for run in long]
        row: dict[str, object] = {"kept_epochs": " ".join(str(log.index(max(log)) + 1) for log in logs)}
        for epochs in 10, 20, 40:
            row |= summary(f"val_open_by_{epochs}", [max(log[:epochs]) for log in logs])
        row |= figures(long, data, "val") | figures(long, data, "test")
        caption = f"AUC within {LONG} epochs on all training images, with `{ORIGINAL}` and the square photos."
        write_table(args.out / "frozen_length.csv", [row], caption=caption)


if __name__ == "__main__":
    run_script(main)
