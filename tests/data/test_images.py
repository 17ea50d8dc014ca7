import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torchvision import transforms

from cocge_pyg import CocgeError
from cocge_pyg.data.images import Preprocessing, load_image, pixel_batches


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
    monkeypatch.setattr("cocge_pyg.data.images.MAX_PIXELS", 99)
    noise(10, 10).save(tmp_path / "a.png")
    with pytest.raises(CocgeError, match="a.png: the image has more than 99 pixels"):
        load_image(tmp_path / "a.png")
