"""Classifies a module as part of this project, an installed library, or user code."""

import importlib.util
import json
import re
import sys
import sysconfig
from collections import defaultdict
from functools import cache
from importlib import metadata
from pathlib import Path

from harness_datasets.support.hashes import compute_digest

PROJECT_PACKAGES = ("harness_datasets", "harness_methods")
DRIVER_PACKAGE = "harness"
"""Runs methods and is not part of any. Only its re-exports from `PROJECT_PACKAGES` are traced."""


def get_top_level_name(module: str) -> str:
    return module.partition(".")[0]


def is_project(module: str) -> bool:
    return get_top_level_name(module) in PROJECT_PACKAGES


def is_library(module: str) -> bool:
    """Returns whether `module` is installed, without importing it. A missing one counts, as workers may have it."""
    top_level_name = get_top_level_name(module)
    if top_level_name == DRIVER_PACKAGE or top_level_name in PROJECT_PACKAGES or top_level_name == "__main__":
        return top_level_name == DRIVER_PACKAGE
    location = find_module_path(top_level_name)
    return location is None or is_installed(location)


def find_module_path(top_level_name: str) -> Path | None:
    """Returns the file or directory of the top-level module `top_level_name`, or None."""
    loaded = sys.modules.get(top_level_name)
    try:
        spec = loaded.__spec__ if loaded else importlib.util.find_spec(top_level_name)
    except (ImportError, ValueError, AttributeError):
        return None
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    file = spec.origin if spec and spec.has_location else getattr(loaded, "__file__", None)
    return Path(file) if file else None


def is_installed(location: Path) -> bool:
    return _is_library_directory(location.parent)


@cache
def _is_library_directory(directory: Path) -> bool:
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    is_standard = directory.resolve() in (standard, standard / "lib-dynload")
    return is_standard or directory.name.endswith("-packages") or any(directory.glob("*.dist-info/RECORD"))


def get_library_version(top_level_name: str) -> str:
    """Returns what identifies the installed code of the top-level module `top_level_name`, or "".

    That is the version of its distribution. Code from a directory or from git changes under one version, so its
    files' recorded hashes count too. Code that no distribution lists counts by its content.
    """
    location = find_module_path(top_level_name)
    if location is None:
        return ""
    versions = []
    for directory in _list_distributions(location.parent, location.parent.stat().st_mtime_ns).get(location.name, ()):
        versions.append(directory.stem)
        origin = directory / "direct_url.json"
        if origin.exists() and {"dir_info", "vcs_info"} & json.loads(origin.read_bytes()).keys():
            files = metadata.Distribution.at(directory).files or ()
            versions += sorted(
                f"{file}={file.hash.value}" for file in files if file.hash and file.parts[0] == location.name
            )
    if not versions:
        sources = sorted(location.rglob("*.py")) if location.is_dir() else [location]
        return compute_digest(*(file.read_bytes() for file in sources))
    return versions[0] if len(versions) == 1 else compute_digest(versions)


@cache
def _list_distributions(directory: Path, modified_ns: int) -> dict[str, list[Path]]:
    """Returns the metadata directories that list each top-level entry of `directory`.

    `metadata.packages_distributions` takes seconds where torch is installed.
    """
    distributions = defaultdict(list)
    for record in sorted(directory.glob("*.dist-info/RECORD")):
        for name in set(re.findall(r"^[^/,\n]+", record.read_text(errors="replace"), re.MULTILINE)):
            distributions[name].append(record.parent)
    return distributions


def find_project_file(module: str) -> Path | None:
    """Returns the source file of `module`, or None. Does not import it, since that may import torch."""
    package = find_module_path(get_top_level_name(module))
    stem = package.joinpath(*module.split(".")[1:]) if package else None
    candidates = (stem / "__init__.py", stem.with_suffix(".py")) if stem else ()
    return next((file for file in candidates if file.is_file()), None)
