import io
import sys

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageSequence
from torch.testing import assert_close
from torchvision import transforms

from cocge_pyg import CocgeError
from cocge_pyg.data.images import each_image, pixel_batches
from cocge_pyg.migrations import is_ordinary_file
from cocge_pyg.pixels.reading import load_image
from cocge_pyg.pixels.views import Preprocessing
from tests.data.photos import SRGB, SWAPPED, exif


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))


@pytest.mark.parametrize("size", [(136, 136), (136, 102), (301, 500)])
def test_the_centre_view_equals_torchvisions(size, tmp_path):
    noise(*size).save(tmp_path / "a.png")
    view = Preprocessing()
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    expected = transforms.Compose([*steps, transforms.Normalize(view.mean, view.std)])(noise(*size))
    (pixels,) = pixel_batches([[(tmp_path / "a.png", None)]], view)
    assert_close(view.normalize(pixels)[0], expected, atol=2.01 / 255 / min(view.std), rtol=0)


def test_a_random_view_depends_on_its_seed_alone(tmp_path):
    noise(50, 40).save(tmp_path / "a.png")
    (pixels,) = pixel_batches([[(tmp_path / "a.png", seed) for seed in (1, 2, 1)]], Preprocessing(16, 16))
    assert torch.equal(pixels[0], pixels[2])
    assert not torch.equal(pixels[0], pixels[1])


@pytest.mark.parametrize(
    ("image", "suffix", "colour"),
    [
        (Image.new("L", (4, 4), 100), "png", (100, 100, 100)),
        (Image.fromarray(np.full((4, 4), 100 * 257, dtype=np.uint16)), "png", (100, 100, 100)),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "png", (255, 255, 255)),
        (Image.new("RGB", (4, 4), (255, 0, 0)).convert("P"), "gif", (255, 0, 0)),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "jpg", (255, 0, 0)),
        (Image.new("RGB", (4, 4), (0, 0, 255)), "webp", (0, 0, 255)),
    ],
)
def test_every_mode_looks_as_in_a_viewer(image, suffix, colour, tmp_path):
    image.save(tmp_path / f"a.{suffix}")
    assert load_image(tmp_path / f"a.{suffix}").getpixel((1, 1)) == pytest.approx(colour, abs=3)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    noise(8, 4).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(load_image(tmp_path / "a.png"), np.rot90(noise(8, 4), -1))


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("cocge_pyg.pixels.reading.MAX_PIXELS", 99)
    noise(10, 10).save(tmp_path / "a.png")
    with pytest.raises(CocgeError, match="a.png: the image has more than 99 pixels"):
        load_image(tmp_path / "a.png")


@pytest.mark.parametrize("mode", ["squash", "border"])
@pytest.mark.parametrize("size", [(90, 41), (37, 100), (64, 64)])
def test_timms_other_crop_modes_equal_timms(mode, size):
    from timm.data import create_transform

    expected = create_transform(32, crop_pct=0.875, crop_mode=mode, interpolation="bilinear")(noise(*size))
    view = Preprocessing(36, 32, crop_mode=mode)
    (pixels,) = pixel_batches([[(noise(*size), None)]], view)
    assert_close(view.normalize(pixels)[0], expected, atol=2.01 / 255 / min(view.std), rtol=0)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    ("tags", "size"),
    [
        (exif((274, 3, 1, b"\6"), (282, 2, 3, b"72")), (4, 8)),
        (exif((274, 3, 1, b"\6"), (34665, 4, 1, b"\xff\xff"), (34853, 2, 2, b"x")), (4, 8)),
        (exif((274, 3, 1, b"\x63")), (8, 4)),
        (b"Exif\0\0nonsense", (8, 4)),
    ],
)
def test_no_exif_tag_keeps_a_photo_from_being_read(tags, size, suffix, tmp_path):
    noise(8, 4).save(tmp_path / f"a.{suffix}", exif=tags)
    assert load_image(tmp_path / f"a.{suffix}").size == size


@pytest.mark.parametrize(("mode", "suffix"), [("RGB", "jpg"), ("RGBA", "png"), ("P", "png"), ("RGB", "tif")])
@pytest.mark.parametrize(("profile", "colour"), [(SWAPPED, (0, 255, 0)), (SRGB, (255, 0, 0)), (b"?", (255, 0, 0))])
def test_a_colour_profile_is_applied(profile, colour, mode, suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    Image.new("RGB", (4, 4), "red").convert(mode).save(path, icc_profile=profile)
    assert load_image(path).getpixel((1, 1)) == pytest.approx(colour, abs=8)
    assert np.array_equal(load_image(load_image(path)), load_image(path))
    assert is_ordinary_file(path) == (profile != SWAPPED)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize(
    ("kind", "white"),
    [
        *[(kind, np.iinfo(kind).max) for kind in ("u1", "i1", "u2", "i2", "u4", "i4", "u8")],
        *[("f2", 1), ("f4", 1), ("f8", 1), ("f4", 255), ("i4", 255), ("i4", 65535)],
    ],
)
def test_a_tiff_of_any_sample_type_is_as_bright_as_in_a_viewer(kind, white, channels, order, tmp_path):
    samples = np.full((5, 6, *channels), 0.6 * white).astype(kind)
    photometric = "rgb" if channels else "minisblack"
    for compression in None, "zlib":
        tifffile.imwrite(tmp_path / "a.tif", samples, byteorder=order, photometric=photometric, compression=compression)
        assert load_image(tmp_path / "a.tif").getpixel((5, 4)) == pytest.approx((153,) * 3, abs=1)
    assert is_ordinary_file(tmp_path / "a.tif") == (kind in ("u1", "u2"))


@pytest.mark.parametrize(("kind", "value"), [("u1", 51), ("u2", 13107), ("f4", 0.2), ("f8", 0.2)])
def test_a_tiff_may_count_from_white_and_lie_on_its_side(kind, value, tmp_path):
    samples, turned = np.full((5, 6), value, kind), [(274, "H", 1, 6)]
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="miniswhite", extratags=turned)
    image = load_image(tmp_path / "a.tif")
    assert (image.size, image.getpixel((0, 0))) == ((5, 6), (204,) * 3)
    assert not is_ordinary_file(tmp_path / "a.tif")


def test_heic_is_read_through_its_extra(tmp_path, monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(Image.new("RGB", (64, 32), "blue")).save(tmp_path / "a.heic")
    assert load_image(tmp_path / "a.heic").getpixel((63, 9)) == pytest.approx((0, 0, 255), abs=4)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr(Image, "ID", [name for name in Image.ID if name != "HEIF"])
    with pytest.raises(CocgeError, match=r"a.heic: .*cocge_pyg\[heic\]"):
        load_image(tmp_path / "a.heic")


def test_every_form_in_memory_gives_the_files_pixels(tmp_path):
    noise(7, 5).save(tmp_path / "a.png")
    content, array = (tmp_path / "a.png").read_bytes(), np.array(noise(7, 5))
    tensor, file = torch.from_numpy(array).permute(2, 0, 1), io.BytesIO(content)
    forms = [str(tmp_path / "a.png"), content, bytearray(content), file, file, Image.open(io.BytesIO(content))]
    forms += [array, array / 255, array.astype(int), array[::-1].copy()[::-1], np.array(noise(7, 5).convert("RGBA"))]
    for form in [*forms, tensor, (tensor / 255).requires_grad_(), (tensor / 255).half(), tensor[None]]:
        (image,) = each_image(form)
        assert np.array_equal(load_image(image), array)
    for grey in array[..., 0], array[..., :1], tensor[:1]:
        assert np.array_equal(load_image(grey), array[..., [0, 0, 0]])
    assert len(list(each_image([tmp_path, np.stack([array] * 3), content]))) == 5


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((3, 9, 3), np.uint8), "channels first or last"),
        (np.zeros((9, 9, 5), np.uint8), "is no image's"),
        (np.full((9, 9, 3), 200.0), "run from 200 to 200"),
        (torch.full((3, 9, 9), -1.5), "without normalising"),
        (np.full((9, 9), np.nan), "nan"),
        (io.StringIO("a"), "'rb'"),
        (b"\xff\xd8\xff\xe0", "corrupt"),
        (b"<!doctype html><title>Not found</title>", "is a web page"),
        (None, "NoneType is no image"),
    ],
)
def test_a_bad_image_in_memory_is_named_by_its_position(image, message):
    errors = {}
    list(pixel_batches([[(noise(5, 5), None)], [(image, None)]], Preprocessing(8, 8), errors=errors, start=10))
    assert list(errors) == [11]
    assert errors[11].startswith("images[11]")
    assert message in errors[11]


def test_an_iterator_may_reuse_one_object_for_its_frames(tmp_path):
    first, second = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    first.save(tmp_path / "a.gif", save_all=True, append_images=[second])
    with Image.open(tmp_path / "a.gif") as animation:
        frames = list(each_image(ImageSequence.Iterator(animation)))
    assert [load_image(frame).getpixel((0, 0)) for frame in frames] == [(255, 0, 0), (0, 0, 255)]
