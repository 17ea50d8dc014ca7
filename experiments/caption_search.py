"""Ways to make the attention captioner tell Flickr8k's images apart. Choose on validation data, and then test."""

from caption_runs import Runs, caption_parser
from runner import run_script, write_table

from cocge_pyg.captioning import CaptionEvaluation
from cocge_pyg.scripting import parse_assignments

COMPARED = ["objective=mle", "tune_epochs=50 objective=cider", "tune_epochs=50 disc_weight=2"]
ROWS = {
    "val": [
        "objective=cider",
        "disc_weight=1",
        "judge_loss=softmax",
        "look_alikes=8",
        "disc_weight=2",
        "tune_epochs=30 objective=cider",
        *(f"tune_epochs=30 disc_weight={weight}" for weight in (2, 1, 1.5)),
        *COMPARED[1:],
    ],
    "test": [*COMPARED, *(f"{row} block_loops=false" for row in [*COMPARED, "disc_weight=1"])],
}
LOOK_ALIKES = 6


def look_alikes(plain: CaptionEvaluation, telling: CaptionEvaluation) -> list[dict[str, object]]:
    """The first hard pairs, whatever their captions: both images of each, under both objectives."""
    captions = {a.image: (a.caption, b.caption) for a, b in zip(plain.pairs, telling.pairs, strict=True)}
    pairs = dict.fromkeys(tuple(sorted([pair.image, pair.distractor])) for pair in plain.pairs if pair.hard)
    return [
        {"pair": number, "image": image.name, "cider": captions[image][0], "cider+disc": captions[image][1]}
        for number, pair in enumerate(list(pairs)[:LOOK_ALIKES], start=1)
        for image in pair
    ]


def main() -> None:
    parser = caption_parser(__doc__, "val")
    parser.add_argument("--rows", nargs="+", metavar="'NAME=VALUE ...'", help="each row's settings; others are kept")
    args = parser.parse_args()
    runs = Runs(args)
    for row in args.rows or ROWS[args.split]:
        config = runs.base.updated(**parse_assignments(row.split()))
        line = {"settings": row, **runs.figures(config)}
        caption = "A gain is over CIDEr alone after as many epochs, with a paired 95% interval."
        write_table(args.out / f"caption_search_{args.split}.csv", [line], caption=caption, keep_others=True)
        if args.split == "test" and row == COMPARED[-1]:
            examples = look_alikes(runs.evaluation(runs.cider_alone(config)), runs.evaluation(config))
            write_table(args.out / "captions_examples.csv", examples, caption=f"Look-alike images, with `{row}`.")


if __name__ == "__main__":
    run_script(main)
