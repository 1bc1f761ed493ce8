"""Tests result directories in buckets: on a stand-in, and on a real S3 server if SeaweedFS's `weed` is on PATH."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
from fsspec.implementations.local import LocalFileSystem
from pyarrow import fs

import harness
from harness.records import locations
from harness.records.locations import BucketError, list_files, parse_location, write_file
from harness.records.store import ResultStore
from running.support import SMALL_DATASET, wait_until
from running.test_output_files import PLUGIN, read_tree

TUNABLE_PLUGIN = Path(__file__).parents[1] / "tuning" / "tunable_method.py"


def find_free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def s3_environment():
    """Start SeaweedFS on loopback, and return the variables that keep a client from contacting anything else."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    names = [f"{service}.port{suffix}" for service in ("master", "volume", "filer", "s3") for suffix in ("", ".grpc")]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        arguments = [
            *("weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={directory}", "-master.peers=none"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=20", "-s3", "-s3.port.iceberg=0"),
            *(f"-{service}.localSocket={directory}/{service}.sock" for service in ("filer", "s3")),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        with subprocess.Popen(
            arguments, cwd=directory, env=os.environ | variables, stderr=subprocess.DEVNULL
        ) as server:
            try:
                wait_until(lambda: is_listening(ports["s3.port"]))
                yield variables
            finally:
                server.kill()


@pytest.fixture
def s3_url(s3_environment, monkeypatch):
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    locations._connect.cache_clear()
    return f"s3://results/run {uuid.uuid4().hex}"  # SeaweedFS creates the bucket at the first write.


@pytest.fixture
def stand_in_url(tmp_path, monkeypatch):
    disk = fs.PyFileSystem(fs.FSSpecHandler(LocalFileSystem(auto_mkdir=True)))
    monkeypatch.setattr(locations, "_connect", lambda *_: fs.SubTreeFileSystem(str(tmp_path / "buckets"), disk))
    return "gs://results/run"


@pytest.fixture(params=["stand_in_url", "s3_url"])
def url(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield request.getfixturevalue(request.param)
    assert not list(tmp_path.glob("*:"))


def test_run_resumes_and_commands_read_a_bucket(url, command, tmp_path):
    flags = ["-m", "gmr,basilisk", "-d", SMALL_DATASET, "--iterations", 2, "--seed-entities", "random", "--inline"]
    command("run", *flags, "--repeats", 1, "--out", url)
    assert f"2 already stored in {url}" in command("run", *flags, "--repeats", 2, "--out", url)
    command("run", *flags, "--repeats", 2, "--out", tmp_path / "local")
    pd.testing.assert_frame_equal(harness.picks(url), harness.picks(tmp_path / "local"))
    assert harness.leaderboard([url, tmp_path / "local"])["n"].tolist() == [2, 2]
    assert command("compare", "gmr", "basilisk", url) == command("compare", "gmr", "basilisk", tmp_path / "local")
    assert {name.partition("/")[0] for name in list_files(parse_location(url), True)} == {
        "records",
        "picks",
        "requests",
    }


def test_output_files_failures_and_force_in_a_bucket(url, write):
    options = {"plugins": [write("saver.py", PLUGIN)], "out": url, "repeats": 1, "inline": True}
    for force in (False, True):
        board = harness.run("saver", SMALL_DATASET, sweep={"mode": "unique,raise"}, force=force, **options)
        assert sorted(board["n"]) == [0, 1]
    [key] = ResultStore(url).list_finished_keys()
    assert sorted(map(len, read_tree(ResultStore(url).get_output_directory(key)).values())) == [0, 1000, 1000]


def test_report_is_written_to_the_bucket(url, monkeypatch):
    monkeypatch.setattr("harness.reporting.html_report.plot_figures", lambda *_: ())
    harness.run("gmr", SMALL_DATASET, out=url, iterations=2, inline=True, quiet=True)
    page = harness.report(url)
    assert str(page) == f"{url}/report/report.html" and b"gmr" in page.read_bytes()


def test_search_on_ray_is_stored_and_resumed_in_s3(s3_url, command):
    flags = ["-m", "tunable", "-d", SMALL_DATASET, "--plugin", TUNABLE_PLUGIN, "--repeats", 1, "--iterations", 2]
    command("tune", *flags, "--samples", 2, "--out", s3_url)
    output = command("tune", *flags, "--samples", 2, "--out", s3_url)
    assert "3 already tried" in output
    config_url = f"{s3_url}/tuning/tunable-synthetic-entities-200.yaml"
    assert "1 already stored" in command("run", "--config", config_url, "--repeats", 1, "--out", s3_url)


def test_wrong_secret_key_gives_a_message(s3_url, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(BucketError, match=r"Cannot list s3://results/.*AWS credentials"):
        harness.run("gmr", SMALL_DATASET, out=s3_url, inline=True)


def test_file_is_not_compressed_because_of_its_name(url):
    write_file(path := parse_location(url) / "weights.gz", b"plain")
    assert path.read_bytes() == b"plain"


@pytest.mark.parametrize("value", ["s3://bucket/a", "S3://bucket/a/", " s3://bucket//a", Path("s3://bucket/a")])
def test_url_spellings_are_one_location(value):
    assert str(parse_location(value)) == "s3://bucket/a"


@pytest.mark.parametrize("value", ["s3://", "s3://key:SECRET@bucket/a", "gs://bucket?token=SECRET", "az://bucket/a"])
def test_invalid_url_is_refused_without_repeating_secrets(value):
    with pytest.raises(harness.InputError, match="BUCKET/PREFIX") as error:
        parse_location(value)
    assert "SECRET" not in str(error.value)


def test_ray_job_directory_is_refused(tmp_path, monkeypatch):
    directory = tmp_path / "session_2027-01-08_14-01-12_123456_77" / "runtime_resources" / "working_dir_files" / "job"
    directory.mkdir(parents=True)
    monkeypatch.chdir(directory)
    for function in (harness.run, harness.tune):
        with pytest.raises(harness.InputError, match="which Ray deletes after the job"):
            function("basilisk", SMALL_DATASET)
    with pytest.raises(harness.InputError, match="which Ray deletes after the job"):
        harness.expand("text.txt", "seeds.csv", "lexicon.csv")
    assert not list(directory.iterdir())


def test_lexicon_in_a_bucket_is_refused():
    with pytest.raises(harness.InputError, match="--out must be a local file"):
        harness.expand("text.txt", "seeds.csv", "s3://bucket/lexicon.csv")
