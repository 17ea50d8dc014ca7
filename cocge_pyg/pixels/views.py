"""The square of pixels that a backbone sees of an image."""

import math
import random
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from PIL import Image, ImageOps

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Preprocessing:
    """How a backbone sees an image: the short side goes to ``resize``, then a centre square of ``crop``.

    Attributes:
        resize: The length in pixels that the image is scaled to before it is cropped.
        crop: The side of the square that the backbone gets.
        interpolation: The name of Pillow's resampling filter.
        mean: What is subtracted from the red, green and blue values, on a scale from 0 to 1.
        std: What those values are then divided by.
        whole: Whether the whole image is stretched to the square instead.
        crop_mode: Which side goes to ``resize``, in timm's terms: the short one (``center``), both (``squash``), or
            the long one (``border``), where the mean colour fills what the image leaves of the square.
        draft: Whether a large JPEG is decoded at down to an eighth of its size for the centre view, which is quicker.
    """

    resize: int = 256
    crop: int = 224
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    whole: bool = False
    crop_mode: str = "center"
    draft: bool = False

    @property
    def least_side(self) -> int | None:
        """What the centre view needs of an image, unless that is all of it. With twice its size, it differs little."""
        return 2 * self.resize if self.draft else None

    def to_record(self) -> dict[str, Any]:
        """Its fields for JSON. Two defaults are left out, since stored fingerprints do not cover them."""
        return dict(item for item in asdict(self).items() if item not in (("crop_mode", "center"), ("draft", False)))

    def centre_view(self, image: Image.Image) -> Image.Image:
        """The view for evaluation and prediction."""
        if self.whole:
            return self._resized(image, (0, 0, *image.size))
        if self.crop_mode == "border":
            return self._with_border(image)
        short = min(image.size)
        width, height = (self.resize * side // (side if self.crop_mode == "squash" else short) for side in image.size)
        left, top = round((width - self.crop) / 2), round((height - self.crop) / 2)
        # Resizing only the kept box bounds the memory that a very long, thin image takes.
        x, y = image.width / width, image.height / height
        box = (left * x, top * y, min((left + self.crop) * x, image.width), min((top + self.crop) * y, image.height))
        return self._resized(image, box)

    def random_view(self, image: Image.Image, seed: int, min_area: float) -> Image.Image:
        """A random resized crop and flip. torchvision's draws from the global generator, which threads would share."""
        rng = random.Random(seed)
        width, height = image.size
        w, h = min(width, height * 4 / 3), min(height, width * 4 / 3)
        left, top = (width - w) / 2, (height - h) / 2
        for _ in range(10):
            area = width * height * rng.uniform(min_area, 1)
            aspect = (4 / 3) ** rng.uniform(-1, 1)
            if area * aspect <= width**2 and area / aspect <= height**2:
                w, h = math.sqrt(area * aspect), math.sqrt(area / aspect)
                left, top = rng.uniform(0, width - w), rng.uniform(0, height - h)
                break
        view = self._resized(image, (left, top, min(left + w, width), min(top + h, height)))
        return ImageOps.mirror(view) if rng.random() < 0.5 else view

    def normalize(self, pixels: "Tensor") -> "Tensor":
        """uint8 ``[B, crop, crop, 3]`` -> float ``[B, 3, crop, crop]``, channels last in memory."""
        # Whole rows at once: broadcasting over three channels is several times slower.
        floats = pixels.flatten(2).float()
        mean, std = (
            floats.new_tensor([255 * value for value in values] * pixels.shape[2]) for values in (self.mean, self.std)
        )
        rows: Tensor = (floats - mean).div_(std).unflatten(2, (-1, 3))
        return rows.permute(0, 3, 1, 2)

    def _with_border(self, image: Image.Image) -> Image.Image:
        width, height = (max(1, round(side / (max(image.size) / self.resize))) for side in image.size)
        left, top = (
            (self.crop - side) // 2 if side < self.crop else -round((side - self.crop) / 2) for side in (width, height)
        )
        view = Image.new("RGB", (self.crop, self.crop), tuple(round(255 * value) for value in self.mean))
        view.paste(image.resize((width, height), Image.Resampling[self.interpolation.upper()]), (left, top))
        return view

    def _resized(self, image: Image.Image, box: tuple[float, float, float, float]) -> Image.Image:
        return image.resize((self.crop, self.crop), Image.Resampling[self.interpolation.upper()], box)
