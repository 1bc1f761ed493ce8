import hashlib
import json
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from harness_datasets.support import downloads
from harness_datasets.support.errors import UnavailableError


@pytest.fixture(autouse=True)
def tiny_dataset(tmp_path, monkeypatch, write):
    """A dataset `tiny` of one file."""
    listing = {"repository": "a/b", "commit": "c", "sha256": {"d.txt": hashlib.sha256(b"right").hexdigest()}}
    write("downloads.json", json.dumps({"tiny": listing}))
    monkeypatch.setattr(downloads, "CHECKSUMS_FILE", tmp_path / "downloads.json")
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HARNESS_MIRROR", raising=False)


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(downloads, "GITHUB_URL", f"http://127.0.0.1:{server.server_port}")
        yield downloads.GITHUB_URL
        server.shutdown()


def test_file_is_downloaded_again_only_if_corrupt(server, write):
    served = write("served/a/b/c/d.txt", "right")
    [path] = downloads.fetch_dataset("tiny")
    path.write_text("damaged")
    assert downloads.fetch_dataset("tiny")[0].read_text() == "right"
    served.unlink()
    assert downloads.fetch_dataset("tiny")[0].read_text() == "right"


def test_failed_download_raises_and_leaves_no_file(server, write, tmp_path):
    with pytest.raises(UnavailableError, match=r"HTTP 404.*HARNESS_MIRROR"):
        downloads.fetch_dataset("tiny")
    write("served/a/b/c/d.txt", "wrong")
    with pytest.raises(UnavailableError, match="checksum"):
        downloads.fetch_dataset("tiny")
    assert not [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]


def test_rate_limited_download_is_retried(server, write, monkeypatch):
    served, statuses, send_file = write("served/a/b/c/d.txt", "right"), [429] * 3, SimpleHTTPRequestHandler.do_GET
    monkeypatch.setattr(downloads, "RETRY_DELAY_SECONDS", (0, 0))
    monkeypatch.setattr(
        SimpleHTTPRequestHandler,
        "do_GET",
        lambda self: self.send_error(statuses.pop()) if statuses else send_file(self),
    )
    with pytest.raises(UnavailableError, match=r"HTTP 429.*Try again later"):
        downloads.fetch_dataset("tiny")
    statuses += [503, 429]
    assert downloads.fetch_dataset("tiny")[0].read_text() == served.read_text()


def test_a_silent_server_times_out(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(downloads, "GITHUB_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", (0.1, 0.1))
        with pytest.raises(UnavailableError, match="Timeout"):
            downloads.fetch_dataset("tiny")


def test_directory_and_server_mirrors_are_verified(server, write, monkeypatch, tmp_path):
    path = write("served/a/b/d.txt", "right")
    monkeypatch.setenv("HARNESS_MIRROR", server)
    assert downloads.fetch_dataset("tiny")[0].read_text() == "right"
    monkeypatch.setenv("HARNESS_MIRROR", str(tmp_path / "served"))
    assert downloads.fetch_dataset("tiny") == [path]
    path.write_text("wrong")
    with pytest.raises(UnavailableError, match="checksum"):
        downloads.fetch_dataset("tiny")


def test_a_missing_glove_file_is_not_replaced_by_a_download(monkeypatch, tmp_path):
    monkeypatch.setenv("HARNESS_GLOVE", str(tmp_path / "absent.txt"))
    with pytest.raises(UnavailableError, match="not a file"):
        downloads.fetch_glove()
