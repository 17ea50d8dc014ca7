"""Co-CGE with a fine-tuned ResNet-18 on UT-Zappos, in about an hour of one CPU core."""

from runner import argument_parser, run_script, trained, write_table
from study import FIGURES

from cocge_pyg import Config, evaluate
from cocge_pyg.scripting import parse_assignments

# A few epochs at the paper's rates and crops would barely start. These values come from no search.
SHORT = {
    "backbone": "microsoft/resnet-18",
    "finetune": True,
    "preprocessing": "whole",
    "image_size": 96,
    "min_crop_area": 0.6,
    "epochs": 5,
    "warmup": 1,
    "batch_size": 64,
    "lr": 1e-3,
    "backbone_lr": 1e-4,
    "dropout_on": "primitives",
}


def main() -> None:
    parser = argument_parser(__doc__, several=False)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="another setting")
    args = parser.parse_args()
    settings = SHORT | parse_assignments(args.set)
    run = trained(args.data, Config.create("ut-zappos", **settings), args)
    table = []
    for world in "open", "closed":
        result = evaluate(run, world=world).to_dict()
        table.append({"world": world, **{name: f"{result[name]:.2f}" for name in FIGURES}, "kept": result["epoch"]})
    changes = ", ".join(f"`{name}={value}`" for name, value in settings.items())
    write_table(args.out / "finetuned_cocge.csv", table, caption=f"One open-world run, on the test split: {changes}.")


if __name__ == "__main__":
    run_script(main)
