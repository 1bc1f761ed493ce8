"""Stores a method's source in `sources/HASH/` of a result directory, and reads it back."""

import re

from harness.records.locations import Location, list_files, write_file
from harness.registry.source_files import MethodSource
from harness_datasets.support.errors import InputError


def write_source(result_directory: Location, source: MethodSource) -> str:
    """Store `source`, and return the value of `Record.source` for it. A built-in method has no files, and gets ""."""
    for name, content in source.files.items():
        write_file(result_directory / "sources" / source.digest / name, content)
    return f"{source.digest}/{source.plugin_file}" if source.files else ""


def get_source_directory(result_directory: Location, reference: str) -> Location:
    """Return the directory of the source that a record names as `reference`."""
    if not (match := re.fullmatch(r"([0-9a-f]+)/[^/]*", reference)):
        raise InputError(f"A record in {result_directory} has the invalid source {reference!r}.")
    return result_directory / "sources" / match[1]


def read_source(result_directory: Location, reference: str) -> MethodSource:
    """Return the source that a record names as `reference`. Raise InputError if its files were changed."""
    directory, plugin_file = get_source_directory(result_directory, reference), reference.partition("/")[2]
    names = (name for name in list_files(directory, recursive=True) if name.endswith(".py") or name == plugin_file)
    source = MethodSource({name: (directory / name).read_bytes() for name in names}, plugin_file)
    if source.digest != directory.name:
        raise InputError(
            f"The files in {directory} are missing or were edited after the run. To run other code than the stored "
            "source, name its file with --plugin."
        )
    return source
