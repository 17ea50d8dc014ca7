"""Figure 4: Co-CGE's best test image for random pairs that are in none of the data set's lists."""

import torch
from galleries import Gallery, draw_sheet
from runner import run_script
from study import Study


def main() -> None:
    study, lines = Study("figure4", "Figure 4", __doc__, ["mit-states", "cgqa"]), []
    study.args.out.mkdir(parents=True, exist_ok=True)
    for name, data, (run,) in study.first_runs("Co-CGE"):
        gallery, listed = Gallery(run, data, ["test"]), data.space("closed")
        pool = ~listed.mask(listed.pair_ids)
        if not pool.any():
            print(f"{name} lists every pair, so its unseen ones are used.")
            pool = ~listed.seen_mask
        queries = pool.nonzero()[torch.randperm(int(pool.sum()), generator=torch.Generator().manual_seed(0))[:8], 0]
        found = [
            {"query": gallery.name(query), "image": gallery.names[row], "label": gallery.name(gallery.labels[row])}
            for query, row in zip(queries, gallery.best_images(queries).tolist(), strict=True)
        ]
        lines += [{"dataset": name, **line} for line in found]
        draw_sheet(data, [(line["image"], line["query"]) for line in found], study.args.out / f"figure4-{name}.png")
    study.write(lines)


if __name__ == "__main__":
    run_script(main)
