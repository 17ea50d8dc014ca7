"""Ways to make the attention captioner tell images apart, on Flickr8k's validation split alone."""

from caption_runs import Runs, caption_parser
from runner import run_script, write_table

from cocge_pyg.scripting import parse_assignments

ROWS = [
    "objective=cider",
    "disc_weight=1",
    "judge_loss=softmax",
    "look_alikes=8",
    "disc_weight=2",
]


def main() -> None:
    args = caption_parser(__doc__, ROWS).parse_args()
    runs = Runs(args, "val")
    for row in args.rows:
        line = {"settings": row, **runs.figures(runs.base.updated(**parse_assignments(row.split())))}
        caption = "The validation split. A gain is over CIDEr alone after as many epochs, with a paired 95% interval."
        write_table(args.out / "caption_search.csv", [line], caption=caption, keep_others=True)


if __name__ == "__main__":
    run_script(main)
