"""Reads and writes a result directory. docs/records.md documents its layout."""

from __future__ import annotations

import fcntl
import io
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.records.hosts import redact_addresses
from harness.records.locations import (
    BucketError,
    BucketPath,
    Location,
    check_outlives_ray,
    list_files,
    parse_location,
    read_files,
    remove_directory,
    write_file,
)
from harness.records.migration import migrate_format_1_setting
from harness.records.paths import anonymize_text
from harness.records.record import FORMAT_VERSION, Record, Request, RequestedRow, SearchSummary, Status, TrialSpec
from harness_datasets.support.errors import InputError
from harness_datasets.support.hashes import compute_digest

if TYPE_CHECKING:
    import pyarrow as pa

DirectoryPath = str | os.PathLike[str] | BucketPath


class ResultStore:
    """A result directory, on a disk or in a bucket. Any number of processes may read and write it concurrently."""

    def __init__(self, directory: DirectoryPath) -> None:
        self.directory = parse_location(directory)

    def check_writable(self) -> None:
        """Raise InputError unless results can be written here, and will outlast the Ray job."""
        check_outlives_ray(self.directory)
        probe = self.directory / f".{uuid.uuid4().hex}.partial"
        try:
            write_file(probe, b"")
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.directory}: {error.strerror}. Name another directory with --out."
            ) from error
        with suppress(BucketError):  # A bucket's policy may allow writing but not deleting.
            probe.unlink()

    def list_finished_keys(self) -> set[str]:
        return self._list_keys("records", ".json") & self._list_keys("picks", ".parquet")

    def read_records(self, keys: set[str] | None = None) -> list[Record]:
        """Return every finished trial and the latest outcome of each unfinished one, limited to `keys` if given."""
        finished = self._list_keys("records", ".json")
        keys_by_subdirectory = {"records": finished, "failures": self._list_keys("failures", ".json") - finished}
        parse_record, records = _make_record_parser(), []
        for subdirectory, present in keys_by_subdirectory.items():
            selected = present if keys is None else present & keys
            records += _read_json_files(self.directory / subdirectory, selected, parse_record)
        return records

    def read_requests(self) -> list[Request]:
        return _read_json_files(self.directory / "requests", self._list_keys("requests", ".json"), _parse_request)

    def write_request(self, request: Request) -> None:
        """Store `request` under a hash of its content, so that repeating a command replaces the file."""
        name = compute_digest(asdict(replace(request, asked_at="")))
        _write_json(self.directory / "requests" / f"{name}.json", request)

    def write(
        self,
        record: Record,
        picks: pa.Table,
        logged: pa.Table | None = None,
        printed: str = "",
        output_files: Mapping[str, bytes] | None = None,
        overwrite: bool = False,
    ) -> None:
        """Store a finished trial. The record is written last, so a trial that has a record is complete.

        Two drivers may finish one trial with different picks, as on two kinds of GPU. The first one's files stay,
        unless `overwrite` is set.
        """
        record_path, picks_path = self.directory / "records" / f"{record.key}.json", self._get_picks_path(record.key)
        with self._lock_directory():
            if record_path.exists():
                if picks_path.exists() and not overwrite:
                    return
                record_path.unlink()  # It must never describe a mix of old and new files.
            self._write_output_files(record.key, output_files or {})
            _write_table(picks_path, picks)
            self._write_logs(record.key, logged, printed)
            _write_json(record_path, _anonymize_record(record))

    def write_failure(
        self, record: Record, traceback: str = "", logged: pa.Table | None = None, printed: str = ""
    ) -> Location | None:
        """Store a failed, skipped or unavailable trial. Return the path of its `traceback`, if any."""
        path = self.directory / "failures" / f"{record.key}.attempt-{record.attempt}.txt"
        if traceback:
            write_text(path, traceback)
        if not (self.directory / "records" / f"{record.key}.json").exists():
            self._write_logs(record.key, logged, printed)
        _write_json(self.directory / "failures" / f"{record.key}.json", _anonymize_record(record))
        return path if traceback else None

    def read_picks(self, key: str, columns: Sequence[str] | None = None) -> pa.Table:
        return _read_table(self._get_picks_path(key), columns)

    def read_logged_values(self, key: str) -> pa.Table | None:
        path = self.directory / "logs" / f"{key}.parquet"
        return _read_table(path) if path.exists() else None

    def get_output_directory(self, key: str) -> Location:
        """Return the directory with the files that trial `key` left in `runtime.output_directory`, if it left any."""
        return self.directory / "outputs" / key

    def _write_output_files(self, key: str, files: Mapping[str, bytes]) -> None:
        """Replace the output directory of trial `key` by `files`, or remove it if one cannot be written."""
        directory = self.get_output_directory(key)
        remove_directory(directory)
        try:
            for name, content in files.items():
                write_file(directory / name, content)
        except BaseException:
            with suppress(OSError, BucketError):
                remove_directory(directory)
            raise

    def _write_logs(self, key: str, logged: pa.Table | None, printed: str) -> None:
        """Replace the logs of trial `key`, removing those of an earlier attempt."""
        table_path, text_path = (self.directory / "logs" / f"{key}{suffix}" for suffix in (".parquet", ".txt"))
        table_path.unlink(missing_ok=True) if logged is None else _write_table(table_path, logged)
        write_text(text_path, printed) if printed else text_path.unlink(missing_ok=True)

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        """Hold an exclusive lock on the directory itself, which needs no lock file. A bucket has no locks."""
        with ExitStack() as stack:
            if isinstance(self.directory, Path):
                self.directory.mkdir(parents=True, exist_ok=True)
                stack.callback(os.close, descriptor := os.open(self.directory, os.O_RDONLY))
                with suppress(OSError):  # Some network file systems cannot lock a directory.
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    def _get_picks_path(self, key: str) -> Location:
        return self.directory / "picks" / f"{key}.parquet"

    def _list_keys(self, subdirectory: str, suffix: str) -> set[str]:
        names = list_files(self.directory / subdirectory)
        return {name.removesuffix(suffix) for name in names if name.endswith(suffix) and not name.startswith(".")}


class ResultSet:
    """The union of several result directories. A trial that is in more than one counts once."""

    def __init__(self, directories: DirectoryPath | Iterable[DirectoryPath]) -> None:
        stores = [
            ResultStore(directory)
            for directory in ([directories] if isinstance(directories, str | os.PathLike | BucketPath) else directories)
        ]
        if not stores:
            raise InputError("Name at least one result directory.")
        self.directories = [store.directory for store in stores]
        by_key: dict[str, Record] = {}
        self._stores: dict[str, ResultStore] = {}
        self._conflicts: dict[str, tuple[ResultStore, ResultStore]] = {}
        for store in stores:
            records = store.read_records()
            if not records:
                cause = "holds no results" if store.directory.is_dir() else "is not a directory"
                raise InputError(f"{store.directory} {cause}. Name a directory that `harness run --out` wrote to.")
            for record in records:
                existing = by_key.get(record.key)
                if existing and existing.status == record.status == Status.DONE and existing.tally != record.tally:
                    self._conflicts[record.key] = self._stores[record.key], store
                if existing is None or _get_precedence(record) > _get_precedence(existing):
                    by_key[record.key], self._stores[record.key] = record, store
        self.records = list(by_key.values())
        self.requests = [request for store in stores for request in store.read_requests()]

    def check_conflicts(self, records: Iterable[Record]) -> None:
        """Raise InputError if two directories hold different results for any of `records`."""
        conflicting = {record.key: record for record in records if record.key in self._conflicts}
        if not conflicting:
            return
        key, record = next(iter(conflicting.items()))
        first, second = (store.directory for store in self._conflicts[key])
        methods = ", ".join(sorted({each.setting.method for each in conflicting.values()}))
        raise InputError(
            f"The directories hold different results for the same trial: repeat {record.repeat} of "
            f"{record.setting.method} on {record.setting.dataset} is records/{key}.json in both {first} and {second}. "
            f"Conflicting trials: {len(conflicting):,}, of {methods}. Read the directories separately, select other "
            "methods with -m, or copy the directory that you trust over the other."
        )

    def read_picks(self, key: str, columns: Sequence[str] | None = None) -> pa.Table:
        return self._stores[key].read_picks(key, columns)

    def read_logged_values(self, key: str) -> pa.Table | None:
        return self._stores[key].read_logged_values(key)

    def get_directory(self, key: str) -> Location:
        """Return the result directory that holds trial `key`."""
        return self._stores[key].directory

    def get_output_directory(self, key: str) -> Location:
        return self._stores[key].get_output_directory(key)


def _get_precedence(record: Record) -> tuple[bool, str]:
    """Return the sort key among records of one trial: finished before failed, then the latest."""
    return record.status == Status.DONE, record.finished_at


def _anonymize_record(record: Record) -> Record:
    return replace(
        record,
        message=anonymize_text(record.message),
        notes=list(map(anonymize_text, record.notes)),
        environment={name: value for name, value in record.environment.items() if name != "host"},
        command=redact_addresses(record.command),
    )


def _write_json(path: Location, content: Record | Request) -> None:
    write_file(path, json.dumps({"format": FORMAT_VERSION, **asdict(content)}, separators=(",", ":")).encode() + b"\n")


def write_text(path: Location, text: str) -> None:
    """Write `text` without this machine's directories and hosts."""
    write_file(path, anonymize_text(text).encode(errors="backslashreplace"))


def _write_table(path: Location, table: pa.Table) -> None:
    import pyarrow.parquet as pq

    pq.write_table(table, buffer := io.BytesIO(), compression="zstd")
    write_file(path, buffer.getvalue())


def _read_table(path: Location, columns: Sequence[str] | None = None) -> pa.Table:
    """Return the Parquet file at `path`, limited to those of `columns` that it has."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(pa.BufferReader(path.read_bytes())) as file:
            return file.read(columns, use_threads=False)
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"Cannot read {path}: {error}. Delete it and run the trial again.") from error


def _read_json_files[Stored](
    directory: Location, keys: Iterable[str], parse: Callable[[int, dict[str, Any]], Stored]
) -> list[Stored]:
    """Return `parse(format_version, fields)` for the file KEY.json of each of `keys`, in sorted order."""
    names, parsed = [f"{key}.json" for key in sorted(keys)], []
    with closing(read_files(directory, names)) as contents:
        for name in names:
            try:
                fields = json.loads(next(contents))
                if (version := fields.pop("format")) > FORMAT_VERSION:
                    raise InputError(
                        f"{directory / name} is in record format {version}, from a later release. Upgrade ese-harness."
                    )
                parsed.append(parse(version, fields))
            except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
                raise InputError(
                    f"{directory / name} is not a valid record ({error}). Delete it and run the command again."
                ) from error
    return parsed


def _make_record_parser() -> Callable[[int, dict[str, Any]], Record]:
    """Return a record parser that shares one TrialSpec among repeats, so its identity is computed once."""
    settings: dict[str, TrialSpec] = {}

    def build(version: int, fields: dict[str, Any]) -> Record:
        stored = migrate_format_1_setting(fields) if version == 1 else fields["setting"]
        if (text := repr(stored)) not in settings:
            settings[text] = TrialSpec(**stored)
        fields.update(setting=settings[text], status=Status(fields["status"]))
        return Record(**fields)

    return build


def _parse_request(version: int, fields: dict[str, Any]) -> Request:
    fields.update(rows=[RequestedRow(**row | {"setting": TrialSpec(**row["setting"])}) for row in fields["rows"]])
    fields.update(searches=[SearchSummary(**search) for search in fields.get("searches", ())])
    return Request(**fields)
