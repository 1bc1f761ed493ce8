"""Fetching and identifying a model's files, with the real client against a hub on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.expansion.corpus.vectors import FALLBACK_MODEL, MODELS
from harness_datasets.features.model_files import PINNED_FILES, PINNED_REVISIONS, fetch_model, find_pinned_snapshot
from harness_datasets.features.passages import CHINESE, ENGLISH, OTHER_LANGUAGE
from harness_datasets.support.errors import InputError, UnavailableError
from harness_methods.cgexpan import CgExpanConfig

huggingface_hub = pytest.importorskip("huggingface_hub")
PINNED_MODEL, UNPINNED_MODEL, LATEST_COMMIT = ENGLISH.name_model, "someone/model", "f" * 40
FILES = dict.fromkeys([*PINNED_FILES, "README.md", "onnx/model.onnx", "pytorch_model.bin", "pooling/config.json"], "{}")
FILES["modules.json"] = '[{"path": ""}, {"path": "pooling"}, {"path": "normalise"}]'


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(path := self.path.partition("?")[0])
        commit = LATEST_COMMIT
        if "/resolve/" in path:
            commit, name = path.partition("/resolve/")[2].replace("main", LATEST_COMMIT).split("/", 1)
            content = FILES[name]
        elif "/tree/" in path:
            content = json.dumps(
                [{"type": "file", "path": name, "size": len(FILES[name]), "oid": "0"} for name in FILES]
            )
        else:
            content = json.dumps({"id": UNPINNED_MODEL, "sha": commit})
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", hashlib.sha1(content.encode()).hexdigest())
        self.send_header("X-Repo-Commit", commit)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content.encode())

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.paths, url = [], f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        constants = {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in constants.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def download_files(model, *names):
    """Downloads single files, as `from_pretrained` does."""
    for name in names:
        huggingface_hub.hf_hub_download(model, name, revision=PINNED_REVISIONS.get(model))


def test_every_default_model_is_pinned():
    names = {name for language in (ENGLISH, CHINESE, OTHER_LANGUAGE) for name in language[:2]}
    assert names | {*MODELS.values(), FALLBACK_MODEL, CgExpanConfig().model} == set(PINNED_REVISIONS)


def test_a_default_model_is_fetched_at_its_pinned_commit(hub):
    assert find_pinned_snapshot(PINNED_MODEL) is None
    directory = fetch_model(PINNED_MODEL).directory
    assert (directory.name, find_pinned_snapshot(PINNED_MODEL)) == (PINNED_REVISIONS[PINNED_MODEL], directory)


@pytest.mark.parametrize("model", [PINNED_MODEL, UNPINNED_MODEL])
def test_cached_weights_without_a_tokenizer_are_completed_once(hub, model):
    download_files(model, "config.json", "model.safetensors")
    assert (fetch_model(model).directory / "tokenizer.json").is_file()
    hub.paths.clear()
    fetch_model(model)
    assert hub.paths == []


@pytest.mark.parametrize("model", [PINNED_MODEL, UNPINNED_MODEL])
def test_offline_a_snapshot_is_used_only_if_it_has_a_tokenizer(hub, monkeypatch, model):
    download_files(model, "config.json", "model.safetensors")
    with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="the rest cannot be downloaded"):
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        fetch_model(model)
    download_files(model, *PINNED_FILES)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert (fetch_model(model).directory / "tokenizer.json").is_file()


def test_offline_a_sentence_encoder_needs_its_module_list(hub, monkeypatch):
    download_files(UNPINNED_MODEL, *PINNED_FILES)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UnavailableError, match=r"no modules\.json"):
        fetch_model(UNPINNED_MODEL, is_sentence_encoder=True)


@pytest.mark.parametrize("model", [PINNED_MODEL, UNPINNED_MODEL])
def test_files_that_other_programs_add_do_not_change_the_digest(hub, model):
    expected = fetch_model(model)
    download_files(model, *FILES)
    assert fetch_model(model) == expected


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer_config.json", "pooling/config.json"])
def test_the_digest_covers_each_loaded_file_and_not_the_path(write, tmp_path, name):
    for file, content in FILES.items():
        write(f"first/{file}", content)
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    expected = fetch_model(str(tmp_path / "first")).digest
    assert fetch_model(str(tmp_path / "second")).digest == expected
    write(f"second/{name}", "changed")
    assert fetch_model(str(tmp_path / "second")).digest != expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["config.json", "model.safetensors", "tokenizer_config.json"], "no tokenizer"),
        (["config.json", "pytorch_model.bin", "tokenizer.json"], "no safetensors weights"),
        ([*FILES, "pooling/pytorch_model.bin"], "is a pickle"),
    ],
)
def test_an_unusable_directory_is_refused(write, tmp_path, names, message):
    for name in names:
        write(name, FILES.get(name, ""))
    with pytest.raises(InputError, match=message):
        fetch_model(str(tmp_path))
