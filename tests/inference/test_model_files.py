import hashlib
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from maskcount.annotation.errors import DownloadError, FileError
from maskcount.inference import pretrained
from maskcount.inference.config import ModelConfig
from maskcount.inference.model_file import load_model
from maskcount.inference.model_info import SHIPPED_MODEL_PATH, read_model_info
from maskcount.inference.vision_language import parse_words, suggest_background_words

CONTENT = b"weights" * 400_000
FILE = replace(pretrained.DINO, byte_count=len(CONTENT), sha256=hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def served_bodies(tmp_path, monkeypatch):
    """A local server that answers each request with the next body of the returned list."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(bodies.pop(0))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *_, **__: f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(pretrained, "PRETRAINED_FILES", (FILE,))
        monkeypatch.setenv("MASKCOUNT_PRETRAINED_DIRECTORY", str(tmp_path / "pretrained"))
        yield bodies
        server.shutdown()


def test_interrupted_or_damaged_download_leaves_no_file(served_bodies):
    served_bodies += [CONTENT[:1000], CONTENT[::-1], CONTENT]
    with pytest.raises(DownloadError, match=r"DINOv2 \(3 MB\).*maskcount download"):
        pretrained.fetch_pretrained_file(FILE)
    with pytest.raises(FileError, match="checksum"):
        pretrained.fetch_pretrained_file(FILE)
    assert list(FILE.path.parent.iterdir()) == []
    progress = []
    assert pretrained.fetch_pretrained_file(FILE, lambda *values: progress.append(values)).read_bytes() == CONTENT
    assert progress[-1] == ("DINOv2", len(CONTENT), len(CONTENT))
    assert pretrained.fetch_pretrained_file(FILE) == FILE.path  # The server has no further body.


def test_bundle_installs_on_another_machine(served_bodies, tmp_path, monkeypatch):
    served_bodies.append(CONTENT)
    [bundled_path] = pretrained.download_models(tmp_path / "bundle")
    monkeypatch.setenv("MASKCOUNT_PRETRAINED_DIRECTORY", str(tmp_path / "offline"))
    assert pretrained.import_bundle(tmp_path / "bundle")[0].read_bytes() == CONTENT
    bundled_path.write_bytes(b"damaged")
    with pytest.raises(FileError, match="checksum"):
        pretrained.import_bundle(tmp_path / "bundle")
    assert FILE.path.read_bytes() == CONTENT


def test_shipped_model_is_small_and_has_provenance():
    assert SHIPPED_MODEL_PATH.stat().st_size < 10e6
    assert read_model_info().provenance["training_image_count"] > 1000


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("truncated", "not a valid"), ("newer", "update MaskCount"), ("foreign", "not a MaskCount"), ("nan", "not finite"),
     ("missing_tensor", "do not match"), ("absent", "cannot read")],
)  # fmt: skip
def test_bad_model_file_names_the_file_and_the_cause(tmp_path, fault, cause):
    path, tensors = tmp_path / "model.safetensors", load_file(SHIPPED_MODEL_PATH)
    document = json.loads(read_model_info().encode_metadata()["maskcount"]) | (
        {"version": 2} if fault == "newer" else {}
    )
    name, tensor = next(item for item in tensors.items() if item[1].ndim == 2)
    if fault == "nan":
        tensors[name] = tensor * np.nan
    if fault == "missing_tensor":
        del tensors[name]
    if fault != "absent":
        save_file(tensors, path, {"other" if fault == "foreign" else "maskcount": json.dumps(document)})
    if fault == "truncated":
        path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(FileError, match=rf"model\.safetensors: .*{cause}"):
        load_model(path)


@pytest.mark.parametrize("settings", [{"padding": "7"}, {"use_mask": "maybe"}, {"colour": "1"}, {"crop_mode": "x"}])
def test_invalid_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        ModelConfig.from_preset("paper", settings)


def test_words_are_parsed_from_a_chatty_answer():
    assert parse_words("1. Green leaves, branches and soil.\n2. Pears; leaves", ["pear"]) == [
        "leaves",
        "branches",
        "soil",
    ]


def test_vision_language_model_suggests_words(crop_bush):
    pytest.importorskip("transformers")
    words = suggest_background_words(crop_bush()[0], ["berry"], "HuggingFaceTB/SmolVLM-256M-Instruct")
    assert 1 <= len(words) <= 10
    assert "berry" not in words
