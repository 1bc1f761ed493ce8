"""Confines what a plugin changes outside its own modules to the time in which its code runs.

That covers environment variables, the settings in `_list_settings`, and attributes of libraries' modules and classes.
Libraries also rebind their own attributes, so such a change counts only if the plugin's code assigns that name. A
change to this project's modules is undone and refused, because its effect would depend on the order of imports.
"""

import builtins
import dis
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from operator import is_
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from harness_datasets.fingerprint.module_origin import DRIVER_PACKAGE, get_top_level_name, is_library, is_project
from harness_datasets.fingerprint.source_code import walk_code_objects
from harness_datasets.support.errors import InputError

WATCHED_STANDARD_MODULES = ("math", "random", "statistics")
ASSIGNING_FUNCTIONS = frozenset({"setattr", "delattr", "patch", "vars", "__dict__", "__setattr__"})
_MISSING: Any = object()


class PatchError(InputError):
    """A plugin changed one of this project's modules."""


class _Change(NamedTuple):
    assign: Callable[[Any], object]
    old: Any
    new: Any


@dataclass
class PluginCode:
    """What a plugin's bytecode can change. Only those modules are watched, since watching all would be slow."""

    assigned_names: set[str] = field(default_factory=set)
    imported_modules: set[str] = field(default_factory=set)
    """Top-level names."""
    own_packages: set[str] = field(default_factory=set)
    """The plugin's packages, which may be installed and so look like libraries."""

    def add(self, code: CodeType) -> None:
        """Add what `code` imports, and the attributes that it assigns: by a statement, or by name as `setattr` does."""
        for nested in walk_code_objects(code):
            for previous, instruction in pairwise(dis.get_instructions(nested)):
                if instruction.opname == "IMPORT_NAME":
                    self.imported_modules.add(get_top_level_name(instruction.argval))
                elif instruction.opname in ("STORE_ATTR", "DELETE_ATTR") and _flatten([previous.argval])[-1:] != [
                    "self"
                ]:
                    self.assigned_names.add(instruction.argval)
            if not ASSIGNING_FUNCTIONS.isdisjoint(nested.co_names):
                constants = (constant for each in walk_code_objects(code) for constant in _flatten(each.co_consts))
                self.assigned_names |= {each.rpartition(".")[2] for each in constants if isinstance(each, str)}

    def can_change(self, top: str) -> bool:
        """Return whether the module `top` must be watched."""
        if is_project(top) or top == DRIVER_PACKAGE:
            return True
        is_reached = bool(self.assigned_names) and top in self.imported_modules and top not in self.own_packages
        return is_reached and (top in WATCHED_STANDARD_MODULES if top in sys.stdlib_module_names else is_library(top))


def _flatten(values: Iterable[object]) -> list[object]:
    return [part for value in values for part in (value if isinstance(value, tuple) else [value])]


class SideEffects:
    """The changes that one plugin's `code` has made. They are in effect only within `activate`."""

    def __init__(self, code: PluginCode | None = None) -> None:
        self.code = code or PluginCode()
        self._changes: list[_Change] = []
        self._is_applied = False

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Apply the earlier changes for the block, and afterwards undo them together with any that it made."""
        if self._is_applied:
            yield
            return
        snapshot, self._is_applied = _Snapshot(self.code), True
        try:
            for change in self._changes:
                change.assign(change.new)
            with snapshot.track_imports():
                yield
        finally:
            self._changes, refused_names = snapshot.find_changes()
            self._is_applied = False
            for change in self._changes:
                change.assign(change.old)
        if refused_names:
            raise PatchError(
                f"it changes {refused_names[0]}, which would change the built-in methods too. Pass the replacement to "
                "your own method instead"
            )


class _Snapshot:
    """The attributes of every watched module and of its classes, and the values of the settings."""

    def __init__(self, code: PluginCode) -> None:
        self._code = code
        self._namespaces: dict[str, list[tuple[Any, dict[str, Any]]]] = {}
        self._settings: dict[str, tuple[Callable[[], Any], Callable[[Any], object], Any]] = {}
        self._variables, self._initial_modules = dict(os.environ), set(sys.modules)
        self._add_new_modules()

    @contextmanager
    def track_imports(self) -> Iterator[None]:
        """Extend the snapshot after each import that loads modules, before the plugin's code can change them."""
        original_import = builtins.__import__

        def import_and_record(name: str, globals: Any = None, *arguments: Any, **keywords: Any) -> ModuleType:
            module = original_import(name, globals, *arguments, **keywords)
            importer = (globals or {}).get("__name__") or "sys"
            if self._compute_watch_state() != self._watch_state and self._is_plugin_module(importer):
                self._add_new_modules()
            return module

        builtins.__import__ = import_and_record
        try:
            yield
        finally:
            if builtins.__import__ is import_and_record:
                builtins.__import__ = original_import

    def _is_plugin_module(self, name: str) -> bool:
        if get_top_level_name(name) in sys.stdlib_module_names:
            return False
        return get_top_level_name(name) in self._code.own_packages or not (is_project(name) or is_library(name))

    def _compute_watch_state(self) -> tuple[int, ...]:
        """Return a value that changes when there may be more to watch."""
        return len(sys.modules), len(self._code.assigned_names), len(self._code.imported_modules)

    def _add_new_modules(self) -> None:
        self._watch_state = self._compute_watch_state()
        watched_tops = set(filter(self._code.can_change, set(map(get_top_level_name, list(sys.modules)))))
        for name, module in list(sys.modules.items()):
            if (
                name not in self._namespaces
                and get_top_level_name(name) in watched_tops
                and issubclass(type(module), ModuleType)
            ):
                members = list(vars(module).values())
                classes = [each for each in members if issubclass(type(each), type) and each.__module__ == name]
                self._namespaces[name] = [(holder, vars(holder).copy()) for holder in (module, *classes)]
        for name, (read, assign) in _list_settings().items():
            if name not in self._settings:
                self._settings[name] = read, assign, read()

    def find_changes(self) -> tuple[list[_Change], list[str]]:
        """Return what differs from the snapshot, and the names of those changes that are in this project."""
        changes, refused_names, assigned_names = list[_Change](), list[str](), self._code.assigned_names
        for module, namespaces in self._namespaces.items():
            for holder, old in namespaces:
                new = vars(holder)
                if len(new) == len(old) and all(map(is_, new.values(), old.values())):
                    continue
                is_protected = is_project(module) or get_top_level_name(module) == DRIVER_PACKAGE
                for name in (assigned_names & (new.keys() | old.keys())) | (old.keys() if is_protected else set()):
                    before, after = old.get(name, _MISSING), new.get(name, _MISSING)
                    is_bookkeeping = name.startswith(("__annot", "__warn")) or issubclass(type(after), ModuleType)
                    if before is not after and not is_bookkeeping:
                        holders = [holder, *(self._find_importers(name, after) if callable(before) else ())]
                        changes += [_Change(partial(_assign_attribute, each, name), before, after) for each in holders]
                        if is_protected:
                            refused_names.append(f"{module}.{name}")
        for name in self._variables.keys() | os.environ.keys():
            if (before := self._variables.get(name)) != (after := os.environ.get(name)):
                changes.append(_Change(partial(_assign_variable, name), before, after))
        changes += [_Change(assign, old, read()) for read, assign, old in self._settings.values() if read() != old]
        return changes, refused_names

    def _find_importers(self, name: str, value: object) -> list[ModuleType]:
        """Return the modules that were loaded after the snapshot began, and took the changed `value` as `name`."""
        loaded = (
            sys.modules[module]
            for module in sys.modules.keys() - self._initial_modules
            if not self._is_plugin_module(module)
        )
        return [module for module in loaded if getattr(module, "__dict__", {}).get(name) is value]


def _assign_attribute(holder: object, name: str, value: object) -> None:
    if value is not _MISSING:
        setattr(holder, name, value)
    elif name in vars(holder):
        delattr(holder, name)


def _assign_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _list_settings() -> dict[str, tuple[Callable[[], Any], Callable[[Any], object]]]:
    """Return how to read and assign each setting that can change a result, for the libraries that are loaded."""
    settings: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {"directory": (os.getcwd, os.chdir)}
    if numpy := sys.modules.get("numpy"):
        settings["numpy errors"] = numpy.geterr, lambda modes: numpy.seterr(**modes)
    torch: Any = sys.modules.get("torch")
    if hasattr(torch, "get_deterministic_debug_mode") and hasattr(torch, "backends"):
        settings |= {
            "dtype": (torch.get_default_dtype, torch.set_default_dtype),
            "device": (
                torch.get_default_device,
                lambda device: torch.set_default_device(device if device.type != "cpu" else None),
            ),
            "gradients": (torch.is_grad_enabled, torch.set_grad_enabled),
            "determinism": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
            "cudnn benchmark": _make_attribute_accessors(torch.backends.cudnn, "benchmark"),
            "cudnn determinism": _make_attribute_accessors(torch.backends.cudnn, "deterministic"),
            "precision": (partial(_get_matmul_precision, torch), partial(_set_matmul_precision, torch)),
        }
    return settings


def _make_attribute_accessors(holder: object, name: str) -> tuple[Callable[[], Any], Callable[[Any], object]]:
    return partial(getattr, holder, name), partial(setattr, holder, name)


def _get_matmul_precision(torch: Any) -> tuple[str, str, str]:
    """Return torch's overall setting and those of two backends. The first cannot be read once they disagree."""
    overall = "highest"
    with suppress(RuntimeError):
        overall = torch.get_float32_matmul_precision()
    return overall, torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision


def _set_matmul_precision(torch: Any, precision: tuple[str, str, str]) -> None:
    torch.set_float32_matmul_precision(precision[0])
    torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision = precision[1:]
