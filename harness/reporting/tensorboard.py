"""Writes logged values as TensorBoard event files."""

import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import pyarrow as pa

from harness.analysis.leaderboard import Leaderboard
from harness.analysis.pick_metrics import TrialTables

EVENT_FILE = "events.out.tfevents.0.harness"
"""The usual name has the host's in it, and a time that would add a second file with each report."""


def write_event_files(leaderboards: Iterable[Leaderboard], results: TrialTables, directory: Path) -> None:
    """Write one run for each trial that logged values, failed ones included, to `directory`/TABLE/ROW/TRIAL."""
    for stale_file in directory.glob(f"*/*/*/{EVENT_FILE}"):
        stale_file.unlink()
    written_keys = set()
    for leaderboard in leaderboards:
        for entry in leaderboard.entries:
            for record in entry.records + entry.crossed_records + entry.failures:
                if record.key in written_keys or (values := results.read_logged_values(record.key)) is None:
                    continue
                written_keys.add(record.key)
                run = directory / _make_file_name(leaderboard.title) / _make_file_name(entry.name)
                run /= f"repeat-{record.repeat}-seed-{record.random_seed}"
                if (run / EVENT_FILE).exists():  # Two names differ only in characters that a file name cannot have.
                    run = run.with_name(f"{run.name}-{_make_file_name(record.key)}")
                _write_events(run / EVENT_FILE, values, datetime.fromisoformat(record.finished_at).timestamp())


def _make_file_name(name: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", name).strip("._")[:60] or "_"


def _write_events(path: Path, values: pa.Table, wall_time: float) -> None:
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter

    path.parent.mkdir(parents=True, exist_ok=True)
    writer = RecordWriter(str(path.resolve()))
    try:
        writer.write(Event(wall_time=wall_time, file_version="brain.Event:2").SerializeToString())
        for row in values.to_pylist():
            summary = {"value": [{"tag": row["metric"], "simple_value": row["value"]}]}
            writer.write(Event(wall_time=wall_time, step=row["step"], summary=summary).SerializeToString())
    finally:
        writer.close()
