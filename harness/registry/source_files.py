"""Collects the source of a user's method, which is stored with its results."""

import linecache
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import CodeType
from typing import NamedTuple

from harness.registry.import_scope import ModuleFile
from harness.registry.plugins import PLUGIN_PREFIX
from harness_datasets.support.hashes import compute_digest

API_KEY = re.compile(rb"\b(?:sk-[\w-]{20,}|hf_[A-Za-z0-9]{30,}|gh[pousr]_\w{30,}|AKIA[A-Z0-9]{16}|AIza[\w-]{35})")
"""The key formats of OpenAI, Anthropic, Hugging Face, GitHub, AWS and Google. A result directory may be shared."""


class MethodSource(NamedTuple):
    files: dict[str, bytes]
    """By relative path, arranged so that the plugin can import the other files."""
    plugin_file: str
    """The file that has `METHODS`, or "" for a method that a script or a notebook defines."""

    @property
    def digest(self) -> str:
        return compute_digest(sorted(self.files), *(content for _, content in sorted(self.files.items())))


def collect_source(modules: Mapping[str, ModuleFile], user_code: Iterable[CodeType]) -> MethodSource:
    """Return the files of `modules`, and the scripts or notebook cells that define the rest of `user_code`."""
    files, plugin_files = {}, list[str]()
    for name, file in modules.items():
        if name.startswith(PLUGIN_PREFIX):
            plugin_files.insert(0, path := Path(file.path).name)
        else:
            path = name.replace(".", "/") + ("/__init__.py" if file.is_package else ".py")
            if "/" not in path and re.search(rb"^METHODS\b", file.source, re.MULTILINE):
                plugin_files.append(path)
        files[path] = file.source
    script_names = {code.co_filename for code in user_code} - {file.path for file in modules.values()}
    scripts = sorted({"".join(linecache.getlines(name)) for name in script_names} - {""})
    files |= {f"__main__/part_{number}.py": script.encode() for number, script in enumerate(scripts, 1)}
    redacted_files = {path: API_KEY.sub(b"REDACTED", content) for path, content in files.items()}
    return MethodSource(redacted_files, next(iter(plugin_files), ""))
