"""Isolates the modules of each plugin, so that two plugins may each have a `utils.py`."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import NamedTuple

from harness.registry.side_effects import SideEffects
from harness_datasets.fingerprint.module_origin import DRIVER_PACKAGE, get_top_level_name, is_installed, is_project

IMPORT_LOCK = RLock()
"""Serializes threads that run a method's code, since `sys.modules` is global to the process."""


class ModuleFile(NamedTuple):
    path: str
    """The path on the driver. Workers use the same path, so that data files on a shared disk are found."""
    source: bytes
    is_package: bool

    @classmethod
    def from_path(cls, path: str | None, directories: Sequence[str] | None) -> "ModuleFile":
        """Read the module at `path`. A namespace package has `directories` and no `path`."""
        if path is None:
            return cls(str(Path(next(iter(directories or [""]))) / "__init__.py"), b"", True)
        return cls(path, Path(path).read_bytes(), directories is not None)


class ImportScope:
    """An importer whose modules are in `sys.modules` only while it is active.

    It serves `files`, and adds to them each module imported from `directory` or from a directory that the plugin adds
    to `sys.path`. Modules are compiled from the stored bytes, so the driver runs the code that workers receive.
    """

    def __init__(
        self,
        directory: str | None,
        files: dict[str, ModuleFile],
        on_import: Callable[[ModuleType], None] = lambda module: None,
    ) -> None:
        self.directory, self.files, self._on_import = directory, files, on_import
        self.side_effects = SideEffects()
        """The side effects of importing the scope's modules."""
        self._modules: dict[str, ModuleType] = {}
        self._added_path: list[str] = []
        self._outer_path: list[str] | None = None

    @contextmanager
    def activate(self) -> Iterator[None]:
        with IMPORT_LOCK:
            if self._outer_path is not None:
                yield
                return
            outer_path = self._outer_path = list(sys.path)
            top_level_names = self._list_top_level_names()
            displaced = {
                name: sys.modules.pop(name) for name in list(sys.modules) if get_top_level_name(name) in top_level_names
            }
            sys.modules.update(self._modules)
            sys.path[:0] = self._added_path
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self._added_path = [entry for entry in sys.path if entry not in outer_path]
                sys.path[:], self._outer_path = outer_path, None
                top_level_names |= {get_top_level_name(name) for name in self.files}
                self._modules = {
                    name: sys.modules.pop(name)
                    for name in list(sys.modules)
                    if get_top_level_name(name) in top_level_names
                }
                sys.modules.update(displaced)

    def _list_top_level_names(self) -> set[str]:
        siblings = os.listdir(self.directory) if self.directory and Path(self.directory).is_dir() else []  # noqa: PTH208
        loaded = {name.removesuffix(".py") for name in siblings} & sys.modules.keys()
        return {get_top_level_name(name) for name in self.files} | {
            name for name in loaded if self._find_plugin_module(name)
        }

    def _find_plugin_module(self, top: str) -> ModuleSpec | None:
        """Return the spec of the plugin's top-level module `top`, or None if a library has that name."""
        if top in (DRIVER_PACKAGE, "__main__") or is_project(top) or top in sys.stdlib_module_names:
            return None
        outer = self._outer_path or []
        plugin_path = [*(entry for entry in sys.path if entry not in outer), *filter(None, [self.directory])]
        found_spec = PathFinder.find_spec(top, plugin_path)
        if found_spec is None:
            return None
        libraries = [entry for entry in outer if is_installed(Path(entry) / top)]
        return None if PathFinder.find_spec(top, libraries if found_spec.origin else outer) else found_spec

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in self.files:
            is_submodule = get_top_level_name(name) in self.files
            if is_submodule:
                found_spec = PathFinder.find_spec(name, path)
            else:
                found_spec = None if path else self._find_plugin_module(name)
            if found_spec is None or not (found_spec.origin or ".py").endswith(".py"):
                return found_spec
            self.files[name] = ModuleFile.from_path(found_spec.origin, found_spec.submodule_search_locations)
        file = self.files[name]
        spec = ModuleSpec(name, self, origin=file.path)  # type: ignore[arg-type]
        spec.has_location = True
        spec.submodule_search_locations = [str(Path(file.path).parent)] if file.is_package else None
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = self.files[module.__name__]
        code = compile(file.source, file.path, "exec", dont_inherit=True)
        self.side_effects.code.add(code)
        exec(code, vars(module))
        self._on_import(module)

    def get_source(self, name: str) -> str:
        """Return the source of module `name`, for tracebacks on a worker that does not have the file."""
        return decode_source(self.files[name].source)
