import platform
import re

import pytest

import harness
from harness.records.hosts import pseudonymize_addresses, redact_hosts
from running.support import SMALL_DATASET, start_shared_ray

PLUGIN = """
import os, platform, time
from dataclasses import dataclass
import harness

@dataclass(frozen=True)
class Config:
    failure_mode: str = "none"
    url: str = ""

def expand(task, config, runtime):
    print("running on", platform.node())
    runtime.note(f"slow disk on {platform.node()}")
    yield []
    if config.failure_mode == "die":
        time.sleep(0.5)
        os._exit(1)
    if config.failure_mode == "raise":
        raise OSError(f"{platform.node()} cannot reach {config.url} at 10.1.2.3")

METHODS = [harness.Method(name="mine", summary="", expand=expand, config=Config())]
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gpu7 and gpu7.lab.example.edu, not gpu70", "host.invalid and host.invalid, not gpu70"),
        ("ip: 10.1.2.3, ip=192.0.2.7:6379.", "ip: host.invalid, ip=host.invalid:6379."),
        ("[2001:db8::7]:80", "[host.invalid]:80"),
        ("https://me:key@llm.example.org/v1: llm.example.org", "https://host.invalid/v1: host.invalid"),
        ("HTTPConnectionPool(host='proxy', port=80)", "HTTPConnectionPool(host='host.invalid', port=80)"),
        ("http://127.0.0.1:80 https://huggingface.co/a x[::2] 2.61.0 999.1.1.1 2027:10:30 1.2.3.4.5", None),
    ],
)
def test_hosts_are_redacted_and_other_text_is_kept(text, expected, monkeypatch):
    monkeypatch.setattr("platform.node", lambda: "gpu7.lab.example.edu")
    assert redact_hosts(text) == (expected or text)


def test_distinct_urls_get_distinct_pseudonyms():
    first, second = (pseudonymize_addresses(f"http://{name}.example.org:8000/v1") for name in "ab")
    assert first != second and re.fullmatch(r"http://host-\w{6}\.invalid:8000/v1", first)


def test_no_record_failure_search_or_report_names_a_host(write, tmp_path, monkeypatch):
    worker_host = platform.node()
    monkeypatch.setattr("platform.node", lambda: "login-node")  # Only Ray knows the workers' host.
    options = {
        "plugins": [write("mine.py", PLUGIN)],
        "out": tmp_path / "out",
        "repeats": 1,
        "retries": 0,
        "quiet": True,
    }
    overrides = {"url": "http://llm.example.org:8000/v1"}
    with start_shared_ray(cpus=1):
        harness.run("mine", SMALL_DATASET, overrides=overrides, sweep={"failure_mode": "none,raise,die"}, **options)
        harness.tune("mine", SMALL_DATASET, space={"failure_mode": ["raise"]}, **options)
    harness.report(tmp_path / "out")
    paths = [path for path in tmp_path.glob("out/**/*.*") if path.suffix not in (".parquet", ".png", ".pdf")]
    paths = [path for path in paths if path.parent.parent.name != "sources"]  # The plugin is stored as written.
    texts = {path: re.sub(r"base64,[^\"]*", "", path.read_text()) for path in paths}
    assert {path.parent.name for path, text in texts.items() if "host.invalid" in text} >= {
        "records",
        "failures",
        "logs",
        "tuning",
        "report",
    }
    for path, text in texts.items():
        assert not re.search(rf"(on |: |\"){re.escape(worker_host)}\b(?!\.invalid)|example\.org|10\.1\.2\.3", text), (
            path
        )
