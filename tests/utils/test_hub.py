"""The real hub client, against a small hub on this machine."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
import safetensors.torch
import torch

from tests.encoders.test_transformers import saved
from tests.helpers import run_python

pytestmark = pytest.mark.slow

JOB = """
import json, threading, transformers.modeling_utils
from cocge_pyg import CocgeError
from cocge_pyg.encoders import load_backbone
from cocge_pyg.data.words.text_encoders import TextEncoder

found = {"conversions": []}
transformers.modeling_utils.auto_conversion = lambda name, **_: found["conversions"].append(name)
found["width"] = load_backbone("owner/bin").width
for load, name in (load_backbone, "owner/gated"), (load_backbone, "owner/none"), (TextEncoder, "owner/gated-text"):
    try:
        load(name)
    except CocgeError as error:
        found[name] = str(error)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    saved("Dinov2", folder)
    torch.save(safetensors.torch.load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            file, content = folder / self.path.rpartition("/")[2], b""
            if "/gated" in self.path:
                status, headers = 403, {"X-Error-Code": "GatedRepo"}
            elif "/bin/" not in self.path:
                status, headers = 404, {"X-Error-Code": "RepoNotFound"}
            elif not file.is_file():
                status, headers = 404, {"X-Error-Code": "EntryNotFound"}
            else:
                content = file.read_bytes()
                status, headers = 200, {"ETag": hashlib.sha256(content).hexdigest()}
            self.send_response(status)
            for name, value in (headers | {"X-Repo-Commit": "0" * 40, "Content-Length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(folder / "home")}
        job = run_python("-c", JOB, **hub, HF_HUB_OFFLINE="0", NO_PROXY="127.0.0.1")
        server.shutdown()
    assert job.returncode == 0, job.stderr
    return json.loads(job.stdout)


def test_bin_weights_load_without_a_conversion_request(outcome):
    assert (outcome["width"], outcome["conversions"]) == (16, [])


def test_a_gated_or_unknown_model_is_not_blamed_on_the_network(outcome):
    assert "Accept its terms" in outcome["owner/gated"]
    assert "Accept its terms" in outcome["owner/gated-text"]
    assert "Check the name, or for a private model" in outcome["owner/none"]
