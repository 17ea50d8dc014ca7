"""Turn an image file, its bytes or an array of pixels into a Pillow image. Errors here do not name the image."""

import re
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from cocge_pyg.errors import CocgeError
from cocge_pyg.pixels.appearance import eight_bits

_CHANNELS = (1, 3, 4)
_HEIC = re.compile(rb"(?s)....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)")
_TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
_NATIVE = {"F;32BF": "F;32NF", "I;32BS": "I;32NS", "I;16BS": "I;16NS"}
_ROUNDING = 1e-3


def open_encoded(file: IO[bytes], max_pixels: int) -> Image.Image:
    """Open a file that can seek. Where Pillow knows the format, only the header has been read.

    Given a path instead, Pillow would map a grey TIFF into memory, and scramble one that lies on its side.
    """
    head = file.read(12)
    try:
        return _in_native_order(Image.open(file))
    except UnidentifiedImageError:
        file.seek(0)
        if _TIFF.match(head):
            return _other_tiff(file, max_pixels)
        if not _HEIC.match(head):
            raise
    try:
        import pillow_heif
    except ImportError as error:
        raise CocgeError("reading a HEIC photo needs an extra. Run: pip install 'cocge_pyg[heic]'") from error
    pillow_heif.register_heif_opener()
    return Image.open(file)


def _in_native_order(image: ImageFile.ImageFile) -> Image.Image:
    """libtiff unpacks samples into the machine's byte order, and Pillow would swap signed ones and floats again."""
    for index, tile in enumerate(image.tile):
        if tile.codec_name == "libtiff" and isinstance(tile.args, tuple) and tile.args[0] in _NATIVE:
            image.tile[index] = tile._replace(args=(_NATIVE[tile.args[0]], *tile.args[1:]))
    return image


def _other_tiff(stream: IO[bytes], max_pixels: int) -> Image.Image:
    """The sample types that Pillow lacks, such as colour in floats and grey in doubles."""
    import tifffile

    with tifffile.TiffFile(stream) as file:
        page = file.pages.first
        if page.imagewidth * page.imagelength > max_pixels or page.size > 4 * max_pixels:
            raise Image.DecompressionBombError
        colours = {0: 1, 1: 1, 2: 3}.get(page.photometric)
        if colours is None or page.axes not in ("YX", "YXS", "SYX") or page.dtype is None or page.dtype.kind == "c":
            raise CocgeError("this TIFF holds neither grey nor RGB pixels. Save it as a PNG.")
        if page.compression not in tifffile.TIFF.DECOMPRESSORS or page.predictor not in tifffile.TIFF.UNPREDICTORS:
            raise CocgeError("this TIFF's compression needs a codec. Run: pip install imagecodecs")
        samples = np.atleast_3d(np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray())
        pixels = eight_bits(samples[..., :colours], page.bitspersample)
        bands = list(np.moveaxis(~pixels if page.photometric == 0 else pixels, -1, 0))
        alpha = {1: "a", 2: "A"}.get(next(iter(page.extrasamples), 0), "")
        bands += [eight_bits(samples[..., colours], page.bitspersample)] if alpha else []
        image = Image.merge(("L" if colours == 1 else "RGB") + alpha, [Image.fromarray(band) for band in bands])
        image.info["icc_profile"] = page.tags.valueof(Tag.InterColorProfile.value)
        image.getexif()[Tag.Orientation] = page.tags.valueof(Tag.Orientation.value, 1)
        return image


def from_array(array: Any) -> Image.Image:
    """From an array or a tensor ``[H, W]``, ``[H, W, C]`` or ``[C, H, W]``, in grey, RGB or RGBA."""
    if not isinstance(array, np.ndarray):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    pixels = _channels_last(array)
    if pixels.dtype.kind not in "buif":
        raise CocgeError(f"an array of {pixels.dtype} holds no pixels. Give uint8, or floats from 0 to 1.")
    if pixels.dtype.kind == "b" or pixels.dtype == np.uint16:
        pixels = eight_bits(pixels)
    elif pixels.dtype != np.uint8:
        low, high, white = pixels.min(), pixels.max(), 1 if pixels.dtype.kind == "f" else 255
        if not (low >= -_ROUNDING and high <= white + _ROUNDING):
            raise CocgeError(
                f"its {pixels.dtype} values run from {low:.4g} to {high:.4g}. "
                "Give uint8 from 0 to 255, or floats from 0 to 1, without normalising them."
            )
        pixels = (pixels.astype(np.float32) * (255 / white)).round().astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def _channels_last(array: np.ndarray) -> np.ndarray:
    shape = array.shape
    if array.size and array.ndim == 2:
        return array[..., None]
    if not array.size or array.ndim != 3 or (shape[0] not in _CHANNELS and shape[2] not in _CHANNELS):
        raise CocgeError(f"the shape {shape} is no image's. Give [H, W], [H, W, C] or [C, H, W], with C = 1, 3 or 4.")
    if shape[0] in _CHANNELS and shape[2] in _CHANNELS:
        raise CocgeError(f"the shape {shape} could have its channels first or last. Give a PIL image instead.")
    return array if shape[2] in _CHANNELS else np.moveaxis(array, 0, -1)
