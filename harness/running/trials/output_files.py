"""The temporary directory behind `runtime.output_directory`, whose files are sent to the driver when a trial ends."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness_datasets.support.errors import InputError
from harness_methods.contract import OUTPUT_DIRECTORY_PREFIX

MAX_OUTPUT_BYTES = 2 * 2**30
MAX_OUTPUT_FILES = 100_000


@contextmanager
def make_output_directory() -> Iterator[Path]:
    """Yield an empty directory, and delete it after the block."""
    # A private Ray's directory is deleted after the run, together with the files of workers that were killed.
    ray_directory = os.environ.get("RAY_TMPDIR", "")
    parent = ray_directory if os.access(ray_directory, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix=OUTPUT_DIRECTORY_PREFIX, dir=parent, ignore_cleanup_errors=True) as name:
        yield Path(name).absolute()


def read_output_files(directory: Path) -> dict[str, bytes]:
    """Return the content of each file below `directory` by relative path. A link to a file counts as that file."""
    paths = sorted(parent / name for parent, _, names in directory.walk() for name in names)
    for path in paths:
        if not path.is_file():
            raise InputError(
                f"{path.relative_to(directory)} in runtime.output_directory is neither a file nor a link to a file"
            )
    byte_count = sum(path.stat().st_size for path in paths)
    if byte_count > MAX_OUTPUT_BYTES or len(paths) > MAX_OUTPUT_FILES:
        raise InputError(
            f"runtime.output_directory holds {byte_count:,} bytes in {len(paths):,} files, and the limit is "
            f"{MAX_OUTPUT_BYTES:,} bytes in {MAX_OUTPUT_FILES:,} files. Keep fewer checkpoints"
        )
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}
