import hashlib
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants, file_download

from maskcount.annotation.errors import DownloadError, FileError
from maskcount.inference import pretrained

CONTENT = b"weights!" * 1_000_000
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()
REQUIRED_FILE, OPTIONAL_FILE = (
    replace(file, byte_count=len(CONTENT), sha256=CHECKSUM) for file in (pretrained.DINO, pretrained.RESNET18)
)


class MirrorHandler(BaseHTTPRequestHandler):
    """Requires a token, honors ranges, and applies the next of `server.faults` to each GET request."""

    def do_HEAD(self):
        self.send_headers(200 if self.headers["Authorization"] == "Bearer test-token" else 401, len(CONTENT))

    def do_GET(self):
        fault = self.server.faults.pop(0) if self.server.faults else None
        offset = int((self.headers["Range"] or "bytes=0-")[6:-1])
        self.server.offsets.append(offset)
        if isinstance(fault, int):
            self.send_headers(fault, 0)
            return
        self.send_headers(206 if offset else 200, len(CONTENT) - offset)
        self.wfile.write({"drop": CONTENT[:7_000_000], "damage": CONTENT[::-1], None: CONTENT}[fault][offset:])

    def send_headers(self, status, byte_count):
        self.send_response(status)
        for name, value in {"Content-Length": byte_count, "ETag": CHECKSUM, "X-Repo-Commit": "0" * 40}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), MirrorHandler) as server:
        server.faults, server.offsets = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(file_download, "hf_hub_url", lambda *_, **__: endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**10)
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1_000_000)
        monkeypatch.setattr(time, "sleep", lambda _: None)
        monkeypatch.setattr(pretrained, "PRETRAINED_FILES", (REQUIRED_FILE, OPTIONAL_FILE))
        monkeypatch.setattr(pretrained, "list_required_files", lambda _: [REQUIRED_FILE])
        monkeypatch.setenv("MASKCOUNT_PRETRAINED_DIRECTORY", str(tmp_path / "pretrained"))
        monkeypatch.setenv("HF_TOKEN", "test-token")
        yield server
        server.shutdown()


def test_download_resumes_after_a_dropped_connection_and_a_rate_limit(mirror):
    mirror.faults += [429, "drop"]
    progress = []
    path = pretrained.fetch_pretrained_file(REQUIRED_FILE, lambda *values: progress.append(values))
    assert path.read_bytes() == CONTENT
    assert list(path.parent.iterdir()) == [path]
    assert progress[-1] == ("DINOv2", len(CONTENT), len(CONTENT))
    assert pretrained.fetch_pretrained_file(REQUIRED_FILE) == path
    assert mirror.offsets == [0, 0, 7_000_000]


def test_failed_or_damaged_download_leaves_no_file(mirror):
    mirror.faults += [404, "damage"]
    with pytest.raises(DownloadError, match=r"\Acannot download DINOv2 \(8 MB\).*404.*maskcount download.*\Z"):
        pretrained.fetch_pretrained_file(REQUIRED_FILE)
    with pytest.raises(FileError, match="checksum"):
        pretrained.fetch_pretrained_file(REQUIRED_FILE)
    assert list(REQUIRED_FILE.path.parent.iterdir()) == []


def test_download_command_fetches_only_what_counting_needs_and_replaces_damaged_files(mirror, run_maskcount):
    status, rows, _ = run_maskcount("download")
    assert (status, rows) == (0, [{"path": str(REQUIRED_FILE.path), "bytes": len(CONTENT)}])
    assert not OPTIONAL_FILE.path.exists()
    REQUIRED_FILE.path.write_bytes(b"damaged")
    assert run_maskcount("download", "--all")[0] == 0
    assert REQUIRED_FILE.path.read_bytes() == OPTIONAL_FILE.path.read_bytes() == CONTENT


def test_bundle_installs_on_another_machine(mirror, tmp_path, monkeypatch):
    [bundled_path] = pretrained.download_models(tmp_path / "bundle")
    monkeypatch.setenv("MASKCOUNT_PRETRAINED_DIRECTORY", str(tmp_path / "offline"))
    assert pretrained.import_bundle(tmp_path / "bundle")[0].read_bytes() == CONTENT
    bundled_path.write_bytes(b"damaged")
    with pytest.raises(FileError, match="checksum"):
        pretrained.import_bundle(tmp_path / "bundle")
    assert REQUIRED_FILE.path.read_bytes() == CONTENT
