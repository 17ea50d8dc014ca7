"""Ways to make the attention captioner tell Flickr8k's images apart. Choose on validation data, and then test."""

from caption_runs import Runs, caption_parser
from runner import run_script, write_table

from cocge_pyg.scripting import parse_assignments

ROWS = {
    "val": ["objective=cider", "disc_weight=1"],
    "test": [],
}


def main() -> None:
    parser = caption_parser(__doc__, "val")
    parser.add_argument("--rows", nargs="+", metavar="'NAME=VALUE ...'", help="each row's settings; others are kept")
    args = parser.parse_args()
    runs = Runs(args)
    for row in args.rows or ROWS[args.split]:
        line = {"settings": row, **runs.figures(runs.base.updated(**parse_assignments(row.split())))}
        caption = "A gain is over CIDEr alone after as many epochs, with a paired 95% interval."
        write_table(args.out / f"caption_search_{args.split}.csv", [line], caption=caption, keep_others=True)


if __name__ == "__main__":
    run_script(main)
