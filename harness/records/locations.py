"""File operations on a location, which is a local path or an `s3://` or `gs://` URL.

Buckets are accessed through `pyarrow.fs`, which finds credentials as the vendors' own tools do.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from harness_datasets.support.errors import InputError
from harness_datasets.support.files import atomic_write

CLIENT_OPTIONS = {
    "s3": "allow_delayed_open=true",  # A small file then takes one request instead of three.
    "gs": "retry_limit_seconds=30",  # The default retries an unreachable server for 15 minutes.
}
CREDENTIAL_HINTS = {
    "s3": "AWS credentials, region and AWS_ENDPOINT_URL",
    "gs": "Google application default credentials",
}
CONCURRENT_REQUESTS = 32
URL_PATTERN = re.compile(r"([A-Za-z][A-Za-z0-9+]+):/+(.*)", re.DOTALL)
"""One slash is enough, because `pathlib.Path` reduces `s3://bucket` to `s3:/bucket`."""
RAY_SESSION_DIRECTORY = re.compile(r"session_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_\d+_\d+")


class BucketError(InputError):
    """A request to a bucket failed."""


@dataclass(frozen=True)
class BucketPath:
    """An object or a key prefix in a bucket, with the subset of `pathlib.Path` that result directories need."""

    scheme: str
    path: PurePosixPath
    """Starts with the bucket's name."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}"

    def __truediv__(self, name: str) -> BucketPath:
        return replace(self, path=self.path / name)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> BucketPath:
        return replace(self, path=self.path.parent)

    def with_suffix(self, suffix: str) -> BucketPath:
        return replace(self, path=self.path.with_suffix(suffix))

    def resolve(self) -> BucketPath:
        return self

    def exists(self) -> bool:
        return self._get_type() != "NotFound"

    def is_dir(self) -> bool:
        return self._get_type() == "Directory"

    def read_bytes(self) -> bytes:
        def download(client: Any, path: str) -> bytes:
            with client.open_input_file(path) as stream:
                return stream.read()

        return self._call_client("read", download)

    def write_bytes(self, content: bytes) -> None:
        def upload(client: Any, path: str) -> None:
            with client.open_output_stream(path, compression=None) as stream:
                stream.write(content)

        # Closing a stream publishes what it has. In another thread, Ctrl-C cannot close it before it is complete.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(self._call_client, "write", upload).result()

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            self._call_client("delete", lambda client, path: client.delete_file(path))

    def list_files(self, recursive: bool) -> list[str]:
        from pyarrow.fs import FileSelector

        entries = self._call_client(
            "list", lambda client, path: client.get_file_info(FileSelector(path, True, recursive))
        )
        names = (entry.path.removeprefix(f"{self.path}/") for entry in entries if entry.is_file)
        # A key is arbitrary text, and must not lead out of a local directory that it is downloaded to.
        return [name for name in names if {"", ".."}.isdisjoint(name.split("/"))]

    def _get_type(self) -> str:
        return self._call_client("read", lambda client, path: client.get_file_info(path).type.name)

    def _call_client[Result](self, action: str, request: Callable[[Any, str], Result]) -> Result:
        try:
            return request(_connect(self.scheme, self.path.parts[0]), str(self.path))
        except (OSError, ValueError) as error:
            raise BucketError(
                f"Cannot {action} {self}: {' '.join(str(error).split()).rstrip('.')}. Check that the bucket exists, "
                f"and the {CREDENTIAL_HINTS[self.scheme]}. Stored trials are intact."
            ) from error


Location = Path | BucketPath


@cache
def _connect(scheme: str, bucket: str) -> Any:
    from pyarrow.fs import FileSystem

    return FileSystem.from_uri(f"{scheme}://{bucket}?{CLIENT_OPTIONS[scheme]}")[0]


def parse_location(value: str | os.PathLike[str] | BucketPath) -> Location:
    """Return a BucketPath if `value` is a URL, and otherwise a Path with `~` expanded."""
    if isinstance(value, BucketPath):
        return value
    if not (match := URL_PATTERN.fullmatch(os.fspath(value).strip())):
        return Path(value).expanduser()
    scheme, path = match[1].lower(), PurePosixPath(match[2])
    if scheme not in CLIENT_OPTIONS:
        raise InputError(f"{scheme}:// is not supported. Give a local path, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX.")
    if not (path.parts and re.fullmatch(r"[\w.-]+", path.parts[0])) or ".." in path.parts or "?" in match[2]:
        # The URL is not repeated, since it may hold a secret key.
        raise InputError(
            f"The URL must have the form {scheme}://BUCKET/PREFIX, without credentials, options or `..`. "
            f"The {CREDENTIAL_HINTS[scheme]} come from the environment."
        )
    return BucketPath(scheme, path)


def check_outlives_ray(location: Location) -> None:
    """Raise InputError if `location` is in a Ray session's directory, such as a submitted job's working directory."""
    if isinstance(location, Path) and any(map(RAY_SESSION_DIRECTORY.fullmatch, location.resolve().parts)):
        raise InputError(
            f"{location.resolve()} is in Ray's temporary directory, which Ray deletes after the job. Give --out a "
            "URL such as s3://BUCKET/results, or an absolute path on a disk that outlasts the cluster."
        )


def write_file(location: Location, content: bytes) -> None:
    """Create or replace the file at `location` atomically."""
    if isinstance(location, BucketPath):
        location.write_bytes(content)
    else:
        with atomic_write(location) as stream:
            stream.write(content)


def list_files(directory: Location, recursive: bool = False) -> list[str]:
    """Return the relative paths of the files in `directory`, which may be absent."""
    if isinstance(directory, BucketPath):
        return directory.list_files(recursive)
    if recursive:
        return [str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()]
    return os.listdir(directory) if directory.is_dir() else []  # noqa: PTH208 (a Path each is slow for 10,000 files)


def read_files(directory: Location, names: Sequence[str]) -> Generator[bytes, None, None]:
    """Yield the content of each of the files `names` in `directory`. A bucket gets concurrent requests."""
    if isinstance(directory, BucketPath):
        with ThreadPoolExecutor(CONCURRENT_REQUESTS) as executor:
            yield from executor.map(lambda name: (directory / name).read_bytes(), names)
    else:
        for name in names:
            with open(f"{directory}/{name}", "rb", buffering=0) as stream:  # noqa: PTH123
                yield stream.read()


def copy_directory(source: Location, destination: Location) -> None:
    """Copy each file below `source` to the same relative path below `destination`."""
    for name in list_files(source, recursive=True):
        write_file(destination / name, (source / name).read_bytes())


@contextmanager
def stage_directory(directory: Location) -> Iterator[Path]:
    """Yield `directory` if it is local, and otherwise a temporary directory that is uploaded to it after the block."""
    check_outlives_ray(directory)
    if isinstance(directory, Path):
        yield directory
        return
    with tempfile.TemporaryDirectory() as local_directory:
        yield Path(local_directory)
        copy_directory(Path(local_directory), directory)


def remove_directory(directory: Location) -> None:
    """Delete `directory` and its content, if it exists."""
    if isinstance(directory, BucketPath):
        for name in directory.list_files(recursive=True):
            (directory / name).unlink()
    elif directory.exists():
        shutil.rmtree(directory)
