"""Wrong data does not pass as sound, and a split lasts."""

import json
import shutil
from dataclasses import replace

import pytest

from cocge_pyg import CocgeError, Config, inspect_data, train
from cocge_pyg.data.earlier_split import splits_by_image
from cocge_pyg.data.labels import Labels
from cocge_pyg.store.folder import RunFolder
from cocge_pyg.tasks.reading import open_dataset
from tests.helpers import QUICK_FLAGS, quick_config


@pytest.fixture
def shop(data):
    """The drawn photos as ``[image, state, object]`` rows, and a function that writes rows as a table."""
    paths = sorted(data.glob("images/*/*.png"))
    rows = [[path.relative_to(data).as_posix(), *path.parent.name.split("_")] for path in paths]

    def write(rows, header="image,state,object"):
        (data / "shop.csv").write_text("\n".join([header, *map(",".join, rows)]))
        return data / "shop.csv"

    return rows, write


def copied(data, rows):
    copies = [[image.replace(".png", "-copy.png"), *others] for image, *others in rows]
    for row, copy in zip(rows, copies, strict=True):
        shutil.copy(data / row[0], data / copy[0])
    return copies


def stored_run(folder, dataset):
    folder.mkdir()
    RunFolder(folder).describe(Config(), dataset)
    return folder


def test_our_split_keeps_copies_together(shop, data):
    rows, write = shop
    copies = copied(data, rows[::2])
    found = inspect_data(write(rows + copies))
    splits = splits_by_image(found.dataset)
    assert [splits[row[0]] for row in copies] == [splits[row[0]] for row in rows[::2]]
    assert (set(splits.values()), found.problems, found.warnings) == ({"train", "val", "test"}, [], [])


def test_copies_across_a_given_split_and_under_two_labels_are_named(shop, data, cocge):
    rows, write = shop
    copies = copied(data, rows[:12])
    copies[0][1] = rows[-1][1]
    given = [[*row, "val" if row is rows[-1] else "train"] for row in rows]
    table = write(given + [[*row, "test"] for row in copies], "image,state,object,split")
    status, out, _ = cocge("inspect", table)
    assert (status, "No problems" in out) == (0, False)
    assert "12 test images are copies of training images" in out
    assert f"1 photo has copies under different labels: {rows[0][0]} (" in out


def test_a_benchmarks_copies_are_named(data):
    dataset = open_dataset(data, Config())
    shutil.copy(dataset.paths(dataset.train)[0], dataset.paths(dataset.val)[0])
    assert inspect_data(data).warnings[0].startswith("1 val image is a copy of a training image")


def test_labels_that_look_alike_are_warned_of(shop):
    rows, write = shop
    for row, state in zip(rows, ["light blue", "light-blue", "red.", "1.5", "15"], strict=False):
        row[1] = state
    (warning,) = inspect_data(write(rows)).warnings
    assert "different labels: 'light blue' and 'light-blue', 'red' and 'red.'. Spell" in warning


def test_groups_that_cannot_give_the_usual_shares_are_warned_of(shop):
    rows, write = shop
    grouped = [[*row, "big" if index % 10 else f"g{index}"] for index, row in enumerate(rows)]
    assert (
        "With each group kept together, train has 9"
        in inspect_data(write(grouped, "image,state,object,group")).warnings[0]
    )


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["images/red_hat", "images/blue_bag"], "'images' would be a label"),
        (["train/cat", "test/cat", "extra/dog"], "3 folders have no labels"),
        (["cat/train", "cat/val", "dog/train"], "'train', 'val' would be a label"),
        (["tabby_cat", "golden_retriever", "sea_lion"], "do not recur in other combinations"),
        (["shop/hat", "shop/bag"], "every image has the state 'shop'"),
    ],
)
def test_other_folders_are_not_taken_for_labels(folders, message, tmp_path):
    for folder in folders:
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "1.png").touch()
    with pytest.raises(CocgeError, match=message):
        open_dataset(tmp_path, Config())


def test_a_folder_with_a_table_is_not_taken_for_labels_but_its_run_goes_on(data, tmp_path):
    config = quick_config(epochs=1, words=[str(data / "words.txt")])
    train(data / "images", tmp_path / "run", config)
    (data / "images" / "styles.csv").touch()
    (problem,) = inspect_data(data / "images").problems
    assert "it holds styles.csv, which may have the labels" in str(problem)
    with pytest.raises(CocgeError, match="it holds styles.csv"):
        train(data / "images", tmp_path / "other", config)
    assert len(train(data / "images", tmp_path / "run", config.updated(epochs=2), resume=True).history) == 2


def test_a_run_that_split_its_copies_goes_on_with_that_split(shop, data, tmp_path, monkeypatch):
    rows, write = shop
    table, run = write(rows + copied(data, rows[::2])), RunFolder(tmp_path / "run")
    with monkeypatch.context() as patch:  # As release 0.1.0 dealt it.
        patch.setattr(Labels, "units", lambda labels: [""] * len(labels.entries))
        train(table, run.path, quick_config(epochs=1))
    before = splits_by_image(run.data())
    assert before != splits_by_image(open_dataset(table, Config()))
    assert len(train(table, run.path, quick_config(epochs=2), resume=True).history) == 2
    assert splits_by_image(run.data()) == before
    with pytest.raises(CocgeError, match="have changed since"):
        train(write(rows), run.path, quick_config(epochs=3), resume=True)


def test_training_finds_images_by_id_skips_bad_rows_and_goes_on(shop, data, tmp_path, cocge, monkeypatch):
    rows, write = shop
    (data / rows[0][0]).write_text("no image")
    table = write([[image[7:-4], *pair] for image, *pair in rows] + [["gone", "red", "star"]])
    monkeypatch.chdir(data)
    command = ["train", table, "--out", tmp_path / "run", *QUICK_FLAGS]
    status, _, log = cocge(*command, "--images", "images", "--skip-bad-rows", "--epochs", 1)
    assert (status, log.count("Left out: ")) == (0, 2)
    assert len(json.loads((tmp_path / "run/split.json").read_text())["left_out"]) == 2
    monkeypatch.chdir(tmp_path)
    assert cocge(*command, "--resume", "--epochs", 2)[0] == cocge("evaluate", "run")[0] == 0


def test_an_earlier_runs_split_is_kept_though_photos_are_added_moved_and_renamed(shop, data, tmp_path):
    rows, write = shop
    earlier = open_dataset(write([row for index, row in enumerate(rows) if index % 4]), Config())
    config = Config(split_from=str(stored_run(tmp_path / "run", earlier)), seed=5)
    before = splits_by_image(earlier)
    after = splits_by_image(open_dataset(write(rows), config))
    assert (len(after), before.items() <= after.items()) == (len(rows), True)
    assert not before.items() <= splits_by_image(open_dataset(write(rows), Config())).items()

    (data / "new").mkdir()
    names = {row[0]: f"new/{index}.png" for index, row in enumerate(rows)}
    for old, new in names.items():
        shutil.copy(data / old, data / new)
    after = splits_by_image(open_dataset(write([[names[image], *pair] for image, *pair in rows]), config))
    assert {image: after[names[image]] for image in before} == before


def test_lost_and_overruled_photos_of_an_earlier_run_are_named(shop, tmp_path):
    rows, write = shop
    earlier = open_dataset(write(rows), Config())
    config = Config(split_from=str(stored_run(tmp_path / "run", earlier)))
    given = [[*row, "train" if row[0] == earlier.test.images[-1] else ""] for row in rows[2:]]
    lost, overruled = inspect_data(write(given, "image,state,object,split"), config).warnings
    assert lost.startswith("2 of the 204 photos of ")
    assert f"{earlier.test.images[-1]} (test, not train)" in overruled
    other = replace(earlier, train=replace(earlier.train, images=("a.png",), labels=(("a", "b"),)))
    nothing = replace(earlier.val, images=(), labels=())
    stranger = stored_run(tmp_path / "other", replace(other, val=nothing, test=nothing))
    with pytest.raises(CocgeError, match="has none of the photos of"):
        open_dataset(write(rows), Config(split_from=str(stranger)))


@pytest.mark.parametrize(
    ("states", "separator", "warning"),
    [
        (["women's", "women’s"], None, "look alike"),
        (["off-white", "off–white"], None, "look alike"),
        (["38", "38.0"], None, "'38' and '38.0'"),
        (["#REF!"], None, "'#REF!' of 1 images is read as a name"),
        (["red|NA"], "|", "'NA' of 1 images is read as a name"),
        (["red;blue"], "|", "'red;blue'. If each of them is true, write '|' between them"),
    ],
)
def test_what_editors_and_spreadsheets_do_to_a_label_is_warned_of(states, separator, warning, shop):
    rows, write = shop
    for row, state in zip(rows, states, strict=False):
        row[1] = state
    (found,) = inspect_data(write(rows), Config.create("best", separator=separator)).warnings
    assert warning in found


def test_a_validation_without_seen_pairs_is_warned_of(shop, data):
    rows, write = shop
    lone = list({tuple(row[1:]): row for row in rows}.values())
    (warning,) = inspect_data(write(lone + copied(data, lone))).warnings
    assert "no image of a seen pair" in warning
