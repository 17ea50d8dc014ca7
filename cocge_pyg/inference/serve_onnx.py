"""Label photos with the folder that `cocge export` wrote. It needs cocge_reader/requirements.txt, and no PyTorch.

python serve_onnx.py a.jpg b.jpg    prints a line of JSON for each photo
python serve_onnx.py --port 8000    answers `curl -F photo=@a.jpg localhost:8000`
"""

import argparse
import email.policy
import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import onnxruntime

from cocge_pyg.errors import CocgeError, unknown
from cocge_pyg.pixels.reading import ImageSource, load_image
from cocge_pyg.pixels.views import Preprocessing

MOST_BYTES = 50_000_000


def view_of(recipe: Mapping[str, Any]) -> Preprocessing:
    fill = tuple(value / 255 for value in recipe["fill"])
    sides, draft = (recipe["resize"], recipe["crop"]), recipe.get("draft", False)
    return Preprocessing(*sides, recipe["interpolation"], fill, crop_mode=recipe["mode"], draft=draft)


class Tagger:
    """An export's model, by default the one beside this file. Bad input raises a ``ValueError``."""

    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        self.about = json.loads(Path(folder, "model.json").read_bytes())
        if (self.about.get("format"), self.about.get("version")) != ("cocge export", 1):
            raise CocgeError(f"{folder} is no export of version 1.")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # It would warn that the input known has a default.
        self.session = onnxruntime.InferenceSession(
            Path(folder, "model.onnx"), options, providers=["CPUExecutionProvider"]
        )
        lists = [self.about["states"], self.about["objects"], *self.about["further"]]
        self.names, self.view = (
            dict(zip(self.about["factors"], lists, strict=True)),
            view_of(self.about["preprocessing"]),
        )

    def pixels(self, photo: ImageSource) -> np.ndarray:
        """A photo's path or bytes -> uint8 [crop, crop, 3]. The model does the normalising."""
        return np.asarray(self.view.centre_view(load_image(photo, least_side=self.view.least_side)))

    def predict(self, batch: Sequence[np.ndarray], known: Sequence[Mapping[str, str]] = ()) -> list[dict[str, Any]]:
        """``known`` has each photo's known labels, such as ``{"article": "shirt"}``."""
        inputs = {"pixels": np.stack(batch)}
        if any(known):
            if not self.session.get_overridable_initializers():
                raise CocgeError("This export takes no known labels. Export the run again.")
            inputs["known"] = np.array([self._places(labels) for labels in known], np.int64)
        names = [output.name for output in self.session.get_outputs()]
        outputs = dict(zip(names, self.session.run(names, inputs), strict=True))
        return [self._answer({name: rows[row].tolist() for name, rows in outputs.items()}) for row in range(len(batch))]

    def _places(self, labels: Mapping[str, str]) -> list[int]:
        places = dict.fromkeys(self.names, -1)
        for factor, name in labels.items():
            if factor not in self.names:
                raise CocgeError(unknown("label", factor, self.names))
            fits = [at for at, own in enumerate(self.names[factor]) if own.casefold() == name.strip().casefold()]
            if name.strip() and not fits:
                raise CocgeError(unknown(factor, name, self.names[factor]))
            places[factor] = next(iter(fits), -1)
        return list(places.values())

    def _answer(self, row: dict[str, Any]) -> dict[str, Any]:
        outputs = ["states", "objects", *(f"factor_{number + 1}" for number in range(2, len(self.names)))]
        sides = ([names[at] for at in row[output]] for output, names in zip(outputs, self.names.values(), strict=True))
        choices = [
            {"state": state, "object": object_, "probability": probability, "seen": seen}
            | ({"further": further} if further else {})
            | {"labels": dict(zip(self.names, [state, object_, *further], strict=True))}
            for probability, seen, state, object_, *further in zip(
                row["probabilities"], row["seen"], *sides, strict=True
            )
            if probability >= 0
        ]
        if not choices:
            raise CocgeError("The model rules out every combination with these labels. Leave out a known label.")
        best = zip(self.names.items(), row.get("best_names", ()), row.get("best_probabilities", ()), strict=False)
        factors = {factor: {"name": names[at], "probability": chance} for (factor, names), at, chance in best}
        return {"choices": choices, "factors": factors, "off_topic": row.get("off_topic")}


class _Handler(BaseHTTPRequestHandler):
    """The photo is the body, or the one file of a form. The form's other fields, and the query, are known labels."""

    protocol_version, timeout = "HTTP/1.1", 60
    tagger: Tagger

    def do_POST(self) -> None:
        try:
            photo, known = self._form(self._body())
            status, answer = 200, self.tagger.predict([self.tagger.pixels(photo)], [known])[0]
        except ValueError as error:
            status, answer = 400, {"error": str(error)}
        content = json.dumps(answer).encode() + b"\n"
        self.send_response(status)
        for header in (
            ("Content-Type", "application/json"),
            ("Content-Length", str(len(content))),
            ("Connection", "close"),
        ):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    def _body(self) -> bytes:
        body, is_chunked = bytearray(), "chunked" in self.headers.get("Transfer-Encoding", "").lower()
        size = self._chunk_size() if is_chunked else int(self.headers.get("Content-Length", 0))
        while 0 < size <= MOST_BYTES - len(body):
            body += self.rfile.read(size)
            size = self._chunk_size() if is_chunked and self.rfile.readline(2) else 0
        if size or not body:
            raise CocgeError(f"Send one photo of at most {MOST_BYTES:,} bytes.")
        return bytes(body)

    def _chunk_size(self) -> int:
        return int(self.rfile.readline(1024).partition(b";")[0], 16)

    def _form(self, body: bytes) -> tuple[bytes, dict[str, str]]:
        known, photos = dict(parse_qsl(urlsplit(self.path).query)), []
        if self.headers.get_content_type() != "multipart/form-data":
            return body, known
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        form: Any = email.message_from_bytes(head + body, policy=email.policy.HTTP)
        for part in form.iter_parts():
            if part.get_filename() is None:
                known[part.get_param("name", header="content-disposition")] = part.get_payload(decode=True).decode()
            else:
                photos.append(part.get_payload(decode=True))
        if len(photos) != 1:
            raise CocgeError(f"The form has {len(photos)} files. Send one photo, as in curl -F photo=@a.jpg.")
        return photos[0], known


def server(tagger: Tagger, port: int) -> ThreadingHTTPServer:
    """For this machine only. In production, call the Tagger from the web framework that you use."""
    return ThreadingHTTPServer(("127.0.0.1", port), type("Handler", (_Handler,), {"tagger": tagger}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, nargs="*", help="they may follow another export's folder")
    parser.add_argument("--known", action="append", default=[], metavar="FACTOR=NAME", help="a label; repeatable")
    parser.add_argument("--port", type=int)
    args = parser.parse_args()
    folder = args.photos.pop(0) if args.photos and (args.photos[0] / "model.json").is_file() else Path(__file__).parent
    if bool(args.photos) == (args.port is not None) or (args.known and not args.photos):
        parser.error("give either photos, with any --known labels, or --port")
    tagger, known = Tagger(folder), dict(text.partition("=")[::2] for text in args.known)
    for path in args.photos:
        try:
            answer = tagger.predict([tagger.pixels(path)], [known])[0]
        except ValueError as error:
            answer = {"error": str(error)}
        print(json.dumps({"image": str(path), **answer}), flush=True)
    if args.port is not None:
        with server(tagger, args.port) as listening, suppress(KeyboardInterrupt):
            print(f"Listening on http://127.0.0.1:{listening.server_port}", file=sys.stderr, flush=True)
            listening.serve_forever()


if __name__ == "__main__":
    main()
