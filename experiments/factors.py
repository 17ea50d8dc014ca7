"""The defaults on three or more factors, against an independent linear classifier for each."""

from linear_baseline import LinearClassifiers
from runner import add_choices, all_trained, argument_parser, run_script, summary, write_table

from cocge_pyg import Config, evaluate
from cocge_pyg.scripting import parse_assignments


def main() -> None:
    parser = argument_parser(__doc__, data="a table of labels")
    parser.add_argument("--factors", nargs="+", required=True, metavar="A,B,C", help="one or more sets of columns")
    add_choices(parser)
    args = parser.parse_args()
    table: list[dict[str, object]] = []
    for factors in args.factors:
        settings = {"factors": factors, "partial": True, "split_seed": 0} | parse_assignments(args.set)
        runs = all_trained(args.data, [Config.create("fast", seed=seed, **settings) for seed in args.seeds], args)
        results, linear = [evaluate(run, split=args.split) for run in runs], LinearClassifiers(runs[0])
        rows = {
            "the defaults": (
                [r.metrics.auc for r in results],
                [r.deployed.pair.percent for r in results if r.deployed],
            ),
            "independent classifiers": ([linear.evaluate(args.split, "open").auc], [linear.accuracy(args.split)]),
        }
        for method, (aucs, accuracies) in rows.items():
            table.append({"factors": factors, "method": method} | summary("auc", aucs) | summary("predict", accuracies))
    write_table(args.out / "factors.csv", table, caption=f"On the fully labelled rows of the {args.split} split.")


if __name__ == "__main__":
    run_script(main)
