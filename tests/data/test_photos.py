import numpy as np
import pytest
from PIL import Image

from cocge_pyg.data.photos import Photo, copy_keys, originals, photos_of


def scene(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((640, 480), Image.Resampling.BICUBIC)


def saved(folder, images):
    for name, image in images.items():
        image.save(folder / name, quality=40)
    return photos_of(folder / name for name in images)


@pytest.mark.parametrize(
    ("name", "size"), [("b.bmp", (640, 480)), ("b.jpg", (640, 480)), ("b.webp", (320, 240)), ("b.jpg", (2560, 1920))]
)
def test_a_resized_or_recompressed_photo_is_a_copy(name, size, tmp_path):
    keys = copy_keys(saved(tmp_path, {"a.png": scene(0), name: scene(0).resize(size), "c.png": scene(1)}))
    assert keys[0] == keys[1] != keys[2] == ""


def test_a_product_in_another_colour_is_no_copy(tmp_path):
    images = {f"{colour}.png": Image.new("RGB", (64, 64), "white") for colour in ("#000080", "#202020", "#500000")}
    for name, image in images.items():
        image.paste(name[:7], (20, 10, 44, 54))
    assert copy_keys(saved(tmp_path, images)) == [""] * 3


@pytest.mark.parametrize(("count", "joined"), [(15, 16), (40, 2)])
def test_the_many_alike_pictures_of_a_fixed_camera_are_copies_only_if_they_are_equal(count, joined):
    looks = [bytes([100] * cell + [105] + [100] * (175 - cell)) for cell in [*range(count), 0]]
    assert sum(map(bool, copy_keys([Photo(str(row), look) for row, look in enumerate(looks)]))) == joined


def test_the_search_in_blocks_finds_what_comparing_all_would():
    rng = np.random.default_rng(0)
    looks = (rng.integers(0, 100, (700, 176)) + rng.integers(2, 150, (700, 1))).astype(np.uint8)
    looks = np.concatenate([looks, looks[:300] + rng.integers(0, 3, (300, 176)).astype(np.uint8)])
    keys = copy_keys([Photo(str(row), look.tobytes()) for row, look in enumerate(looks)])
    assert keys == [*map(str, range(300)), *[""] * 400, *map(str, range(300))]


def test_an_original_is_the_same_file_before_a_copy(tmp_path):
    first, copy, other = saved(tmp_path, {"a.png": scene(0), "b.jpg": scene(0), "c.png": scene(1)})
    assert originals([copy, other, Photo()], [Photo(), first]) == [1, None, None]
    assert originals([copy, other], [first, copy]) == [1, None]
