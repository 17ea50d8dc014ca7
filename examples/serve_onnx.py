"""Label photos with the folder that `cocge export` wrote. It needs onnxruntime, numpy and Pillow, and no PyTorch.

python serve_onnx.py FOLDER a.jpg b.jpg    prints a line of JSON for each photo
python serve_onnx.py FOLDER --port 8000    answers `curl --data-binary @a.jpg localhost:8000`
"""

import argparse
import io
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageCms, ImageOps

UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
MOST_BYTES = 50_000_000


class Tagger:
    def __init__(self, folder: Path) -> None:
        self.about = json.loads((folder / "model.json").read_bytes())
        if (self.about.get("format"), self.about.get("version")) != ("cocge export", 1):
            raise ValueError(f"{folder} is no export of version 1.")
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])

    def pixels(self, content: bytes) -> np.ndarray:
        """A photo's file -> uint8 [crop, crop, 3]. The model does the normalising."""
        with Image.open(io.BytesIO(content)) as image:
            return np.asarray(square(as_shown(image), **self.about["preprocessing"]))

    def predict(self, batch: Sequence[np.ndarray]) -> list[dict[str, Any]]:
        names = [output.name for output in self.session.get_outputs()]
        outputs = dict(zip(names, self.session.run(names, {"pixels": np.stack(batch)}), strict=True))
        return [self._answer({name: rows[row].tolist() for name, rows in outputs.items()}) for row in range(len(batch))]

    def _answer(self, row: dict[str, Any]) -> dict[str, Any]:
        states, objects = self.about["states"], self.about["objects"]
        ranked = zip(row["states"], row["objects"], row["probabilities"], row["seen"], strict=True)
        choices = [{"state": states[s], "object": objects[o], "probability": p, "seen": k} for s, o, p, k in ranked]
        for number, names in enumerate(self.about["further"], start=3):
            for choice, index in zip(choices, row[f"factor_{number}"], strict=True):
                choice.setdefault("further", []).append(names[index])
        for choice in choices:
            labels = [choice["state"], choice["object"], *choice.get("further", [])]
            choice["labels"] = dict(zip(self.about["factors"], labels, strict=True))
        return {"choices": choices, "off_topic": row.get("off_topic")}


def as_shown(image: Image.Image) -> Image.Image:
    """Upright, in 8-bit sRGB, with transparency laid on white."""
    image, profile = ImageOps.exif_transpose(image), image.info.get("icc_profile")
    if image.mode in ("I", "F"):
        raise ValueError("the photo has 32-bit samples; save it with 8 or 16 bits")
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    alpha = (image := image.convert("RGBA")).getchannel("A") if image.has_transparency_data else None
    colours = image.convert(mode)
    with suppress(ImageCms.PyCMSError):  # Viewers ignore a broken profile.
        if profile and (transform := to_srgb(profile, colours.mode)):
            colours = transform.apply(colours)
    colours = colours.convert("RGB")
    if alpha is None:
        return colours
    colours.putalpha(alpha)
    return Image.alpha_composite(Image.new("RGBA", colours.size, "white"), colours).convert("RGB")


def to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """As in training, a profile that changes no colour by more than 3 levels counts as sRGB."""
    transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    probe = Image.fromarray(17 * np.indices((16, 16, 16), np.uint8).reshape(3, 1, -1).transpose(1, 2, 0)).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 3 else None


def square(
    image: Image.Image, *, mode: str, resize: int, crop: int, interpolation: str, fill: list[int]
) -> Image.Image:
    """Scale to `resize` the short side (center), both sides (squash) or the long one (border), and keep the centre."""
    method = Image.Resampling[interpolation.upper()]
    if mode == "border":
        width, height = (max(1, round(side / (max(image.size) / resize))) for side in image.size)
        left, top = ((crop - side) // 2 if side < crop else -round((side - crop) / 2) for side in (width, height))
        view = Image.new("RGB", (crop, crop), tuple(fill))
        view.paste(image.resize((width, height), method), (left, top))
        return view
    width, height = (resize if mode == "squash" else resize * side // min(image.size) for side in image.size)
    left, top = round((width - crop) / 2), round((height - crop) / 2)
    x, y = image.width / width, image.height / height
    box = (left * x, top * y, min((left + crop) * x, image.width), min((top + crop) * y, image.height))
    return image.resize((crop, crop), method, box)


def server(tagger: Tagger, port: int) -> ThreadingHTTPServer:
    """For this machine only. In production, call the Tagger from the web framework that you use."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                if not 0 < (length := int(self.headers.get("Content-Length", 0))) <= MOST_BYTES:
                    raise ValueError(f"send one photo of at most {MOST_BYTES:,} bytes as the body")
                status, answer = 200, tagger.predict([tagger.pixels(self.rfile.read(length))])[0]
            except UNREADABLE as error:
                status, answer = 400, {"error": str(error)}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode() + b"\n")

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("photos", type=Path, nargs="*")
    parser.add_argument("--port", type=int)
    args = parser.parse_args()
    if bool(args.photos) == (args.port is not None):
        parser.error("give either photos or --port")
    tagger = Tagger(args.folder)
    for path in args.photos:
        try:
            answer = tagger.predict([tagger.pixels(path.read_bytes())])[0]
        except UNREADABLE as error:
            answer = {"error": str(error)}
        print(json.dumps({"image": str(path), **answer}), flush=True)
    if args.port is not None:
        with server(tagger, args.port) as listening, suppress(KeyboardInterrupt):
            print(f"Listening on http://127.0.0.1:{listening.server_port}", file=sys.stderr, flush=True)
            listening.serve_forever()


if __name__ == "__main__":
    main()
