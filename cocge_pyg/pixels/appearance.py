"""From a decoded image to what a viewer shows: upright, in 8-bit sRGB, with transparency laid on white."""

import io
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageCms
from PIL.ExifTags import Base as Tag

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIGNED, _WHITE_IS_ZERO = 2, 0
# The many profiles that stand for sRGB differ from each other by up to this many of 255 levels.
_SRGB_TOLERANCE = 3


def as_shown(image: Image.Image) -> Image.Image:
    """A new RGB image without metadata. ``image`` must be loaded, and is not changed."""
    turn, profile = _turn(image), image.info.get("icc_profile")
    if _has_unusual_samples(image) or image.mode.startswith("I"):
        image = _with_eight_bits(image)
    if image.mode in ("La", "RGBa"):
        image = image.convert(image.mode.upper())
    transform = _to_srgb(profile, _colour_mode(image))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if transform is not None:
        shown = transform.apply(image.convert(_colour_mode(image)))
    else:
        shown = (image if alpha is None else image.convert("RGBA")).convert("RGB")
    if alpha is not None:
        shown.putalpha(alpha)
        shown = Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown).convert("RGB")
    shown.info = {}
    return shown if turn is None else shown.transpose(turn)


def is_ordinary(image: Image.Image) -> bool:
    """Whether the header shows sRGB colours in unsigned samples of up to 8 bits, or of 16, and no TIFF on its side."""
    if _tiff_tag(image, Tag.Orientation) in (5, 6, 7, 8):
        return False
    return not _has_unusual_samples(image) and _to_srgb(image.info.get("icc_profile"), _colour_mode(image)) is None


def eight_bits(samples: np.ndarray, bits: int | None = None) -> np.ndarray:
    """Scale samples of any type to uint8. ``bits`` is their depth, where that is less than their type's.

    Integers of up to 16 bits span their type's positive range. Wider ones and floats have no agreed white, so they
    get the smallest usual range that fits them: 0 to 1, to 255, to 65,535 or to the type's maximum.
    """
    values = np.nan_to_num(samples.astype(np.float32), posinf=0, neginf=0).clip(0)
    kind, bits = samples.dtype.kind, bits or 8 * samples.dtype.itemsize
    highest = 2.0 ** (bits - (kind == "i")) - 1
    # A few highlights may be brighter than white.
    if kind == "b" or (kind == "f" and values.sum(dtype=np.float64) <= 2 * np.count_nonzero(values)):
        white = 1.0
    elif kind != "f" and bits <= 16:
        white = highest
    else:
        peak = float(values.max())
        white = next((usual for usual in (255, 65535) if peak <= usual), peak if kind == "f" else highest)
    values[np.isposinf(samples)] = white
    scaled: np.ndarray = (values / (white / 255)).round().clip(0, 255).astype(np.uint8)
    return scaled


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Pillow's ``exif_transpose`` also writes the other tags back, and fails on any that has an odd type."""
    try:
        return _TURNS.get(image.getexif().get(Tag.Orientation, 1))
    except Exception:  # Viewers show a photo whatever its metadata holds.
        return None


def _tiff_tag(image: Image.Image, tag: int) -> Any:
    value = getattr(image, "tag_v2", {}).get(tag)
    return value[0] if isinstance(value, tuple) else value


def _has_unusual_samples(image: Image.Image) -> bool:
    if not image.mode.startswith("I"):
        return image.mode == "F" or _tiff_tag(image, Tag.SampleFormat) == _SIGNED
    return (
        _sample_bits(image) != 16
        or _tiff_tag(image, Tag.SampleFormat) == _SIGNED
        or _tiff_tag(image, Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
        or "transparency" in image.info
    )


def _sample_bits(image: Image.Image) -> int:
    sixteen = image.mode.startswith("I;16") or image.format in ("PNG", "PPM")
    return int(_tiff_tag(image, Tag.BitsPerSample) or (16 if sixteen else 32))


def _with_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip deep samples instead of scaling them, and it loses the sign that a TIFF declares."""
    samples = np.asarray(image)
    if image.mode != "F" and image.format in ("TIFF", "PNG", "PPM"):
        sign = "i" if _tiff_tag(image, Tag.SampleFormat) == _SIGNED else "u"
        samples = samples.astype(f"{sign}{samples.dtype.itemsize}")
    grey = eight_bits(samples, _sample_bits(image))
    result = Image.fromarray(~grey if _tiff_tag(image, Tag.PhotometricInterpretation) == _WHITE_IS_ZERO else grey)
    if "transparency" in image.info:
        result.putalpha(Image.fromarray(samples != image.info["transparency"]))
    return result


def _colour_mode(image: Image.Image) -> str:
    if image.mode in ("CMYK", "LAB"):
        return image.mode
    return "L" if image.mode in ("1", "L", "LA", "F") or image.mode.startswith("I") else "RGB"


def _to_srgb(profile: object, mode: str) -> ImageCms.ImageCmsTransform | None:
    """``None`` if the colours are sRGB already, or if the profile is broken or is one for other channels."""
    return _transform(profile, mode) if profile and isinstance(profile, bytes) and mode != "LAB" else None


@lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    levels = np.arange(0, 256, 17, dtype=np.uint8)
    colours = Image.fromarray(np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(1, -1, 3)).convert(mode)
    change = np.asarray(transform.apply(colours), dtype=int) - np.asarray(colours.convert("RGB"))
    return transform if np.abs(change).max() > _SRGB_TOLERANCE else None
