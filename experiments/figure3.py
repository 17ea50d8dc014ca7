"""Figure 3: test images of unseen pairs that only the open-world model gets right, and that neither does."""

import torch
from galleries import Gallery, draw_sheet
from runner import run_script
from study import Study


def main() -> None:
    study, lines = Study("figure3", "Figure 3", __doc__, ["mit-states", "cgqa"]), []
    study.args.out.mkdir(parents=True, exist_ok=True)
    for name, data, runs in study.first_runs("Co-CGE_cw", "Co-CGE"):
        closed, gallery = (Gallery(run, data, ["test"]) for run in runs)
        answers = {"label": gallery.labels, "Co-CGE_cw": closed.predictions(), "Co-CGE": gallery.predictions()}
        missed = ~gallery.space.seen_mask[gallery.labels] & (answers["Co-CGE_cw"] != gallery.labels)
        right = answers["Co-CGE"] == gallery.labels
        order = torch.randperm(len(right), generator=torch.Generator().manual_seed(0)).tolist()
        captions = []
        for group in missed & right, missed & ~right:
            for row in [row for row in order if group[row]][:4]:
                named = {who: gallery.name(ids[row]) for who, ids in answers.items()}
                lines.append({"dataset": name, "image": gallery.names[row], **named})
                captions.append((gallery.names[row], "\n".join(f"{who}: {pair}" for who, pair in named.items())))
        draw_sheet(data, captions, study.args.out / f"figure3-{name}.png")
    study.write(lines)


if __name__ == "__main__":
    run_script(main)
