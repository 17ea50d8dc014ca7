"""Pushing and loading, against a stand-in for the hub on this machine."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cocge_pyg import CocgeError, Predictor

COMMIT = "a" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from huggingface_hub import constants

    stored = {}

    class Hub(BaseHTTPRequestHandler):
        def reply(self, content, status=200, **headers):
            self.send_response(status)
            for header in {"Content-Length": len(content), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content * (self.command != "HEAD"))

        def do_POST(self):
            sent = list(map(json.loads, self.rfile.read(int(self.headers["Content-Length"])).splitlines()))
            if "create" in self.path:
                stored["repository"] = sent[0]
            stored.update(
                (s["value"]["path"], base64.b64decode(s["value"]["content"])) for s in sent if s.get("key") == "file"
            )
            files = [file | {"uploadMode": "regular", "shouldIgnore": False} for file in sent[0].get("files", ())]
            places = {"url": f"{address}/shop/tagger", "commitUrl": f"{address}/shop/tagger/commit/{COMMIT}"}
            self.reply(json.dumps({"files": files, "commitOid": COMMIT, **places}).encode())

        def do_GET(self):
            if content := self.path.startswith("/shop/tagger/") and stored.get(self.path.rpartition("/")[2]):
                self.reply(content, **{"ETag": hashlib.sha1(content).hexdigest(), "X-Repo-Commit": COMMIT})
            else:
                self.reply(b"", 404, **{"X-Error-Code": "RepoNotFound"})

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        for name, value in (settings | {"HF_HUB_CACHE": str(tmp_path / "hub")}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", "stand-in")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield stored
        server.shutdown()


def test_a_pushed_model_answers_alike_and_its_card_has_no_path(hub, own_run, labels, tmp_path):
    predictor, photo = Predictor.load(own_run), next(labels.parent.glob("photos/*/*.png"))
    assert predictor.push_to_hub("shop/tagger").endswith("/shop/tagger")
    assert "private" in json.dumps(hub["repository"])
    assert Predictor.load("shop/tagger").predict(photo, topk=3) == predictor.predict(photo, topk=3)
    card = hub["README.md"].decode()
    assert (
        f"right for {predictor.checkpoint.accuracy['percent']:.1f}% of {predictor.checkpoint.accuracy['samples']} "
        in card
    )
    assert json.loads(card.split("```json")[1].strip("`\n"))["colour"] == list(predictor.space.states)
    for text in str(tmp_path.parent), ".png":
        assert text.encode() not in hub["README.md"] + hub["model.safetensors"]
    with pytest.raises(CocgeError, match="neither a folder nor a model on the hub"):
        Predictor.load("shop/other")
    (tmp_path / "shop").mkdir()
    with pytest.raises(CocgeError, match="is missing"):
        Predictor.load("shop/tagger")
