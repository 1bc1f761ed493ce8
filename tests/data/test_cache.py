"""The cache's permissions: entries are private, and unrelated files are left unchanged."""

import errno
import os
import stat
from pathlib import Path

import pytest

import harness
from data.corpora import TAGGED
from harness_datasets.support.cache import get_or_compute_json, load_json, restrict_cache_permissions, store_json
from harness_datasets.support.errors import InputError

KEY = "0123456789abcdef01234567"


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    previous_umask = os.umask(0o022)
    yield tmp_path / "cache"
    os.umask(previous_umask)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def get_modes(root):
    return {str(path.relative_to(root)): get_mode(path) for path in root.rglob("*")}


def test_everything_that_a_run_caches_is_private(cache_root, write, model, tmp_path):
    harness.run("probe", write("t.conll", TAGGED), overrides={"model": model}, out=tmp_path / "out", inline=True)
    assert {"datasets", "corpora", "masked-states", "preparations"} <= {path.name for path in cache_root.iterdir()}
    assert {get_mode(cache_root), *get_modes(cache_root).values()} == {0o700, 0o600}


def test_existing_entries_of_every_kind_become_private(cache_root, write):
    write(f"cache/chat-answers/{KEY}.npz", "answer")
    write(f"cache/preparations/{KEY}.{KEY}.json", "{}")
    write(f"cache/corpora/.{'0' * 32}.partial", "words")
    write(f"cache/plugins/{KEY}/mine.py", "code")
    assert get_or_compute_json("texts", KEY, lambda: 1) == 1
    assert {get_mode(path) for path in cache_root.iterdir()} == {0o700}
    assert {get_mode(path) for path in cache_root.glob("*/*")} == {0o600, 0o700}


def test_the_default_directory_itself_becomes_private(cache_root, monkeypatch):
    monkeypatch.delenv("HARNESS_CACHE")
    monkeypatch.setattr("harness_datasets.support.cache.user_cache_path", lambda name: cache_root)
    cache_root.mkdir()
    get_or_compute_json("texts", KEY, lambda: 1)
    assert get_mode(cache_root) == 0o700


def test_unrelated_files_keep_their_permissions(cache_root, write):
    link_target = write("elsewhere.txt", "public")
    for name in ("notes.txt", "datasets/train.npz", f"datasets/{KEY}.npz"):
        write(f"cache/{name}", "content")
    (cache_root / "datasets" / f"{KEY}.json").symlink_to(link_target)
    expected = get_modes(cache_root) | {f"datasets/{KEY}.npz": 0o600}
    expected |= {f"datasets-{os.geteuid()}": 0o700, f"datasets-{os.geteuid()}/{KEY}.lru.npz": 0o600}
    assert [get_or_compute_json("datasets", KEY, lambda value=value: value) for value in (1, 2)] == [1, 1]
    assert get_modes(cache_root) == expected
    assert (get_mode(cache_root), get_mode(link_target)) == (0o755, 0o644)


def test_another_users_entries_are_neither_read_nor_changed(cache_root, monkeypatch):
    get_or_compute_json("features", KEY, lambda: "first user")
    entry = cache_root / "features" / f"{KEY}.lru.npz"
    entry.chmod(0o666)
    entry.parent.chmod(0o777)
    # Every file now appears to belong to another user, except for the second user's own directory.
    other_uid, real_stat = os.geteuid() + 1, Path.stat

    def fake_stat(path, **options):
        status = real_stat(path, **options)
        return os.stat_result((*status[:4], other_uid, *status[5:])) if f"-{other_uid}" in path.name else status

    monkeypatch.setattr(os, "geteuid", lambda: other_uid)
    monkeypatch.setattr(Path, "stat", fake_stat)
    assert get_or_compute_json("features", KEY, lambda: "second user") == "second user"
    assert get_or_compute_json("features", KEY, lambda: "computed again") == "second user"
    assert (get_mode(entry.parent), get_mode(entry)) == (0o777, 0o666)


def test_a_read_only_cache_is_read_and_its_exposed_entries_are_reported(cache_root, monkeypatch):
    get_or_compute_json("features", KEY, lambda: "stored")
    entry = cache_root / "features" / f"{KEY}.lru.npz"
    entry.chmod(0o644)
    entry.parent.chmod(0o755)

    def raise_read_only(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    for name in ("chmod", "mkdir"):
        monkeypatch.setattr(os, name, raise_read_only)
    assert get_or_compute_json("features", KEY, lambda: "computed") == "stored"
    assert get_or_compute_json("texts", KEY, lambda: "computed") == "computed"
    assert restrict_cache_permissions() == [entry]


def test_least_recently_used_entries_of_any_kind_are_evicted(cache_root, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE_GB", "0.000035")  # Three entries of 10 kB.
    entries = [(kind, f"{index:024}") for index, kind in enumerate(["texts", "features", "texts", "datasets"])]
    for index, (kind, key) in enumerate(entries[:3]):
        store_json(kind, key, "x" * 10_000)
        os.utime(cache_root / kind / f"{key}.lru.npz", (index, index))
    assert load_json(*entries[0])
    store_json(*entries[3], "x" * 10_000)
    assert [load_json(*entry) is not None for entry in entries] == [True, False, True, True]


def test_eviction_keeps_unrelated_files_chat_answers_and_the_new_entry(cache_root, write, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE_GB", "0")
    store_json("chat-answers", KEY, "paid for")
    store_json("texts", KEY, "evicted")
    names = (f"texts/{KEY}.npz", f"texts/{KEY}.json", "texts/mine.lru.npz", "downloads/a.txt", f"{KEY}.lru.npz")
    unrelated = [write(f"cache/{name}", "content") for name in names]
    link = cache_root / "texts" / f"{'1' * 24}.lru.npz"
    link.symlink_to(write("elsewhere.txt", "content"))
    store_json("features", KEY, "new")
    assert [load_json(kind, KEY) for kind in ("chat-answers", "texts", "features")] == ["paid for", None, "new"]
    assert {path.read_text() for path in (*unrelated, link)} == {"content"}


@pytest.mark.parametrize("value", ["10GB", "-1", "nan"])
def test_invalid_cache_limit_raises_input_error(cache_root, monkeypatch, value):
    monkeypatch.setenv("HARNESS_CACHE_GB", value)
    with pytest.raises(InputError, match=f"HARNESS_CACHE_GB .* got '{value}'"):
        store_json("texts", KEY, 1)
