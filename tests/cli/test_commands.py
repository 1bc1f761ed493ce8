"""Runs the command in a subprocess, with the private Ray instance that it starts."""

import json
import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from harness import InputError
from harness.cli.diagnostics import check_device
from running.support import (
    HARNESS_COMMAND,
    ROOT,
    SMALL_DATASET,
    STUB_PLUGIN,
    ScriptedObserver,
    load_picks,
    read_notes,
    run,
    run_command,
    wait_until,
)

PROBE_RUN = ("run", "--plugin", STUB_PLUGIN, "-d", SMALL_DATASET, "--iterations", 5, "--workers", 1)


@contextmanager
def start_driver(*arguments, **keywords):
    """Yield the driver process and a list for its descendants. All are killed on exit."""
    keywords = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **keywords}
    # A shell's background job ignores Ctrl-C, and so would its children.
    keywords.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    descendants = []
    with psutil.Popen([*HARNESS_COMMAND, *map(str, arguments)], start_new_session=True, **keywords) as driver:
        try:
            yield driver, descendants
        finally:
            for process in (driver, *descendants):
                with suppress(psutil.Error):
                    process.kill()


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL], ids=lambda stop_signal: stop_signal.name)
def test_interrupted_driver_keeps_finished_trials_and_resumes(tmp_path, notes, stop_signal):
    (notes / "hold.lock").touch()
    arguments = (*PROBE_RUN, "-m", "basilisk", "-m", "probe-cpu", "--set", f"notes={notes}", "--repeats", 2)
    with start_driver(*arguments, "--out", tmp_path / "interrupted") as (driver, descendants):
        wait_until(lambda: read_notes(notes) and list(tmp_path.glob("interrupted/records/*.json")))
        descendants += driver.children(recursive=True)
        ray_directory = Path(descendants[0].environ()["RAY_TMPDIR"])
        os.killpg(driver.pid, stop_signal)
        status = driver.wait(30)
        if stop_signal == signal.SIGINT:
            output = driver.stdout.read()
            assert status == 130 and "same command resumes" in output and "Traceback" not in output
        wait_until(lambda: not any(map(is_alive, descendants)) and not ray_directory.exists(), timeout=10)
    (notes / "hold.lock").unlink()
    overrides = {"repeats": 2, "overrides": {"notes": str(notes)}, "inline": True}
    assert run(tmp_path / "interrupted", "basilisk", "probe-cpu", **overrides).statuses == {"done": 2}
    run(tmp_path / "uninterrupted", "basilisk", "probe-cpu", **overrides)
    assert load_picks(tmp_path / "interrupted") == load_picks(tmp_path / "uninterrupted")


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_private_ray_connects_only_to_loopback(tmp_path):
    trace = tmp_path / "trace"
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto,bind", "-o", trace]
    arguments = (*PROBE_RUN, "-m", "basilisk", "--out", tmp_path / "out")
    subprocess.run(
        list(map(str, [*tracer, *HARNESS_COMMAND, *arguments])), check=True, capture_output=True, timeout=120
    )
    calls = re.findall(r'(connect|sendto|bind)\(.*?inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', trace.read_text())
    loopback = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    contacted = {address for call, address in calls if call != "bind"}
    assert contacted and contacted <= loopback
    # Ray tests whether a port is free by binding it on all interfaces, and never listens there.
    assert {address for _, address in calls} <= loopback | {"0.0.0.0", "::"}


def test_terminal_shows_live_trials_and_leaderboard(tmp_path, notes):
    (notes / "hold.lock").touch()
    terminal, child = pty.openpty()
    arguments = (*PROBE_RUN, "-m", "basilisk,probe-cpu", "--set", f"notes={notes}", "--repeats", 1, "--out", tmp_path)
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "110", "LINES": "30", "NO_COLOR": "1"}
    with start_driver(*arguments, stdout=child, env=environment) as (driver, descendants):
        os.close(child)
        screen, deadline = "", time.monotonic() + 90
        parts = (r"1/2.* left", r"probe-cpu .* cpu +\d +[\d.]+%", "P@5", "basilisk")
        while not all(re.search(part, screen) for part in parts):
            screen = screen[-3000:] + os.read(terminal, 65536).decode(errors="replace")
            assert time.monotonic() < deadline, screen
        descendants += driver.children(recursive=True)
        listening = {c.laddr.ip for p in (driver, *descendants) for c in p.net_connections() if c.status == "LISTEN"}
        assert listening and listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
        (notes / "hold.lock").unlink()
        with suppress(OSError):
            while os.read(terminal, 65536):
                pass
        assert driver.wait(30) == 0
    os.close(terminal)


def test_ray_memory_monitor_sets_out_of_memory_status(tmp_path):
    environment = os.environ | {"RAY_memory_usage_threshold": "0.0001"}
    arguments = (*PROBE_RUN, "-m", "probe-cpu", "--set", "fault=hang", "--repeats", 1, "--retries", 0)
    result = run_command(*arguments, "--out", tmp_path, env=environment)
    assert result.returncode == 1 and "Incomplete: 1 out-of-host-memory" in result.stdout


def test_preparation_reserves_one_core_and_trials_use_the_other(tmp_path, notes):
    def steps():
        yield lambda: read_notes(notes) and list(notes.glob("*.computed"))
        settle_time = time.monotonic() + 1.5
        yield lambda: time.monotonic() > settle_time
        running.append(len(script.running))
        (notes / "hold-preparation").unlink()
        yield lambda: len(read_notes(notes)) == 2
        (notes / "hold.lock").unlink()

    (notes / "hold.lock").touch()
    (notes / "hold-preparation").touch()
    running, script, overrides = (
        [],
        ScriptedObserver(steps()),
        {"repeats": 2, "workers": 2, "overrides": {"notes": str(notes)}},
    )
    with limit_cpu_affinity(2):
        outcome = run(tmp_path, "probe-model", "probe-cpu", observer=script, **overrides)
    assert (running, outcome.statuses) == ([1], {"done": 4})


def test_private_ray_concurrency_is_limited_by_cpu_affinity(tmp_path, notes):
    with limit_cpu_affinity(1):
        run(tmp_path, "probe-cpu", repeats=6, overrides={"notes": str(notes)})
    assert len(trial_notes := read_notes(notes)) == 6 and len({note["pid"] for note in trial_notes}) == 1


def test_pretraining_method_is_skipped_without_glove_coverage(tmp_path, write, monkeypatch):
    monkeypatch.setenv("HARNESS_GLOVE", str(write("glove.txt", "aardvark 1 0\n")))
    outcome = run(tmp_path / "out", "gbn", "basilisk", inline=True)
    (gap,) = outcome.plan.skipped_jobs
    assert (gap.outcome.status, outcome.statuses, outcome.failure_count) == ("skipped", {"done": 1}, 0)
    assert "knows no word" in gap.outcome.message


@contextmanager
def limit_cpu_affinity(core_count):
    process = psutil.Process()
    original_affinity = process.cpu_affinity()
    process.cpu_affinity(original_affinity[:core_count])
    try:
        yield
    finally:
        process.cpu_affinity(original_affinity)


@pytest.mark.parametrize(("service", "retries"), [("raylet", 1), ("gcs_server", 0)])
def test_killed_ray_is_retried_or_reported_with_partial_leaderboard(tmp_path, notes, service, retries):
    (notes / "hold.lock").touch()
    arguments = (*PROBE_RUN, "-m", "basilisk,probe-cpu", "--set", f"notes={notes}", "--repeats", 1)
    with start_driver(*arguments, "--out", tmp_path, "--retries", retries) as (driver, descendants):
        wait_until(lambda: read_notes(notes) and list(tmp_path.glob("records/*.json")))
        descendants += driver.children(recursive=True)
        next(process for process in descendants if process.name() == service).kill()
        wait_until(lambda: not any(map(is_alive, descendants)), timeout=20)
        (notes / "hold.lock").unlink()
        output = driver.communicate(timeout=90)[0]
    assert "Ray's own processes were killed" in output and "basilisk" in output.partition("P@5")[2]
    assert len(output.splitlines()) < 25 and "Traceback" not in output
    assert (driver.returncode, len(load_picks(tmp_path))) == ((0, 2) if retries else (1, 1))
    assert retries or output.endswith("Incomplete: 1 node-lost. The same command tries these again.\n")


def test_private_ray_uses_token_and_starts_with_unusual_home_and_tmpdir(tmp_path, notes):
    (tmp_path / "临时").mkdir()
    (tmp_path / "home").write_text("a file, so that not even root can write below it")
    overrides = {"RAY_AUTH_MODE": "disabled", "TMPDIR": str(tmp_path / "临时"), "HOME": str(tmp_path / "home")}
    environment = {name: value for name, value in os.environ.items() if name != "HARNESS_CACHE"} | overrides
    (notes / "hold.lock").touch()
    arguments = (*PROBE_RUN, "-m", "probe-prepared,probe-vectors", "--set", f"notes={notes}", "--repeats", 1)
    with start_driver(*arguments, "--out", tmp_path / "out", env=environment | {"XDG_CACHE_HOME": ""}) as (
        driver,
        descendants,
    ):
        wait_until(lambda: read_notes(notes) or driver.poll() is not None)
        descendants += driver.children(recursive=True)
        variables = next(process for process in descendants if process.name() == "gcs_server").environ()
        (notes / "hold.lock").unlink()
        output = driver.communicate(timeout=90)[0]
    assert (variables["RAY_AUTH_MODE"], len(variables["RAY_AUTH_TOKEN"])) == ("token", 64)
    assert driver.returncode == 0, output
    assert not Path(variables["RAY_TMPDIR"]).exists()


def test_full_temporary_directory_raises_input_error(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda directory: SimpleNamespace(free=4096))
    with pytest.raises(InputError, match=r"temporary directory .* is full"):
        run(tmp_path, "basilisk")


def test_concurrent_runs_in_threads_give_identical_picks(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(run, tmp_path / str(n), "probe-cpu", workers=1, inline=n == 2) for n in range(3)]
    assert [future.result().statuses for future in runs] == [{"done": 1}] * 3
    assert load_picks(tmp_path / "0") == load_picks(tmp_path / "1") == load_picks(tmp_path / "2")


def test_doctor_reports_broken_mirror_with_hint(tmp_path):
    result = run_command("doctor", "--json", env=os.environ | {"HARNESS_MIRROR": str(tmp_path), "HARNESS_GLOVE": ""})
    diagnostics = json.loads(result.stdout)
    assert {"versions", "ray", "models", "cache", "data"} <= {diagnostic["topic"] for diagnostic in diagnostics}
    assert {
        diagnostic["level"] for diagnostic in diagnostics if diagnostic["topic"] in ("versions", "ray", "cache")
    } == {"ok"}
    assert result.returncode == 1 and all(
        diagnostic["remedy"] for diagnostic in diagnostics if diagnostic["level"] != "ok"
    )
    assert check_device(print, "cpu").level == "ok"


def test_two_drivers_share_output_directory(tmp_path):
    arguments = (*PROBE_RUN, "-m", "probe-cpu", "--repeats", 40, "--inline", "--out", tmp_path / "shared")
    with start_driver(*arguments) as (first, _), start_driver(*arguments) as (second, _):
        assert [first.wait(60), second.wait(60)] == [0, 0]
    run(tmp_path / "alone", "probe-cpu", repeats=40, inline=True)
    assert load_picks(tmp_path / "shared") == load_picks(tmp_path / "alone")


def test_piped_output_is_plain_and_failure_sets_exit_code(tmp_path):
    arguments = ("-m", "basilisk,probe-cpu", "--set", "fault=raise", "--repeats", 1, "--inline", "--out", tmp_path)
    result = run_command(*PROBE_RUN, *arguments)
    assert result.returncode == 1 and "\x1b" not in result.stdout
    assert f"[1/2] basilisk on {SMALL_DATASET}, repeat 0: done" in result.stdout
    assert "error: ValueError: a planted fault. Traceback: " in result.stdout
    assert result.stdout.endswith("Incomplete: 1 error. The same command tries these again.\n")


def test_write_error_prints_message_without_traceback(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    result = run_command(
        *PROBE_RUN, "-m", "basilisk", "--inline", "--out", tmp_path, preexec_fn=limit_file_size, env=environment
    )
    assert result.returncode == 1 and "already stored is whole" in result.stderr and "Traceback" not in result.stderr


def test_dropped_category_is_reported(tmp_path):
    tags = ["PER"] * 25 + ["LOC"] * 25 + ["RARE"] * 2
    corpus = tmp_path / "own.conll"
    corpus.write_text("".join(f"about O\nname{number} B-{tag}\n\n" for number, tag in enumerate(tags)))
    assert "RARE" in run_command("run", "-m", "basilisk", "-d", corpus, "--dry-run").stdout


def test_dry_run_stores_nothing(tmp_path):
    result = run_command(*PROBE_RUN, "-m", "basilisk,probe-cpu", "--repeats", 4, "--dry-run", "--out", tmp_path / "out")
    assert "5 trials to run" in result.stdout and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run",), "Say what to run"),
        (("run", "-m", "basilsk"), "Did you mean basilisk"),
        (("run", "--all", "--repeat", 3), "--repeats"),
        (("list", "method"), "Did you mean methods"),
        (("list", "methods", "--plugin", "absent.py"), "Cannot read the plugin"),
    ],
)
def test_invalid_argument_error_suggests_correction(tmp_path, arguments, message):
    result = run_command(*arguments, cwd=tmp_path)
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr


def test_list_command_imports_no_heavy_modules():
    result = run_command("list", "methods", "--json", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, cwd=ROOT)
    assert {"basilisk", "bootstrapgan"} <= {row["name"] for row in json.loads(result.stdout)}
    assert not re.search(r"\| +(torch|ray|scipy|pandas|sklearn|pyarrow)$", result.stderr, re.M)
