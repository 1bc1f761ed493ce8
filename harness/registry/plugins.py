"""Finds methods: the built-in ones, those of installed entry points, and those of a file named with `--plugin`."""

import dataclasses
import importlib
import inspect
import json
import re
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

from harness.registry.import_scope import ImportScope, ModuleFile
from harness.registry.side_effects import PatchError, PluginCode
from harness_datasets.fingerprint.module_origin import find_module_path, get_top_level_name
from harness_datasets.support.errors import InputError, get_error_location, resolve_name
from harness_methods.contract import Choice, Method, Range
from harness_methods.registry import get_built_in_methods

ENTRY_POINT_GROUP = "ese_harness.methods"
PLUGIN_PREFIX = "harness_plugin_"

_SCOPES: dict[int, ImportScope] = {}
"""The import scope of each loaded method, by its `id`. A method that only reconfigures a built-in one has no function
from which to find its scope.
"""


def load_methods(plugins: Iterable[str | Path] = ()) -> dict[str, Method[Any]]:
    """Return the built-in methods, those of installed entry points and those of `plugins`, by name."""
    methods = dict(get_built_in_methods())
    files = {Path(path).expanduser().resolve(): Path(path) for path in plugins}.values()
    for method in (*load_entry_point_methods(), *(method for path in files for method in load_plugin(path))):
        if methods.setdefault(method.name, method) is not method:
            raise InputError(f"Two methods are named {method.name!r}. Give the plugin's method another name.")
    return methods


def load_plugin(path: Path) -> list[Method[Any]]:
    """Import the file at `path` anew and return its `METHODS`. The file may import its sibling modules."""
    path = path.expanduser().absolute()
    try:
        file = ModuleFile.from_path(str(path), None)
    except OSError as error:
        raise InputError(f"Cannot read the plugin {path}: {error.strerror}.") from error
    name = PLUGIN_PREFIX + re.sub(r"\W", "_", path.stem)  # So that random.py shadows no module.
    scope = ImportScope(str(path.parent), {name: file})
    with scope.activate():
        try:
            with scope.side_effects.activate():
                module = importlib.import_module(name)
        except PatchError as error:
            raise InputError(f"The plugin {path} is refused: {error}.") from error
        except (Exception, SystemExit) as error:
            location = get_error_location(error, [each.path for each in scope.files.values()]) or path
            raise InputError(f"The plugin {location} failed to load: {type(error).__name__}: {error}") from error
    return _extract_methods(module, str(path), scope)


def list_method_parts(method: Method[Any]) -> list[Any]:
    """Return the functions and the config class of `method`, including the callables inside partials."""
    parts: list[Any] = [method.expand, method.prepare, type(method.config)]
    for part in parts:
        if isinstance(part, partial):
            parts += [part.func, *filter(callable, (*part.args, *part.keywords.values()))]
    return parts


def get_import_scope(method: Method[Any]) -> ImportScope:
    """Return the import scope of the plugin that defines `method`, or an empty scope."""
    if id(method) in _SCOPES:
        return _SCOPES[id(method)]
    for part in list_method_parts(method):
        functions = (inspect.unwrap(part), getattr(part, "__init__", None), type(part).__call__) if part else ()
        for function in functions:
            if isinstance(loader := getattr(function, "__globals__", {}).get("__loader__"), ImportScope):
                return loader
    return ImportScope(None, {})


@cache
def load_entry_point_methods() -> list[Method[Any]]:
    methods = []
    for entry in metadata.entry_points(group=ENTRY_POINT_GROUP):
        origin = f"entry point {entry.name} = {entry.value}"
        scope = ImportScope(None, {})
        try:
            scope.side_effects.code = _read_package_code(get_top_level_name(entry.module))
            with scope.side_effects.activate():
                loaded = entry.load()
        except Exception as error:
            # One broken package must not make the other methods unavailable.
            print(f"Warning: the {origin} failed to load: {type(error).__name__}: {error}", file=sys.stderr)
        else:
            methods += _extract_methods(loaded, origin, scope)
    return methods


def _read_package_code(top: str) -> PluginCode:
    code, location = PluginCode(own_packages={top}), find_module_path(top)
    for file in () if location is None else location.rglob("*.py") if location.is_dir() else [location]:
        with suppress(SyntaxError, ValueError):
            code.add(compile(file.read_bytes(), file, "exec"))
    return code


def _extract_methods(source: object, origin: str, scope: ImportScope) -> list[Method[Any]]:
    found = getattr(source, "METHODS", source)
    methods: list[Any] = list(found) if isinstance(found, list | tuple) else [found]
    if not methods or not all(isinstance(method, Method) for method in methods):
        raise InputError(f"The plugin {origin} defines no methods. End it with METHODS = [harness.Method(...)].")
    for method in methods:
        check_definition(method)
        if method is not get_built_in_methods().get(method.name):
            _SCOPES[id(method)] = scope
            weakref.finalize(method, _SCOPES.pop, id(method), None)
    return methods


def check_method_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.+-]*", name):
        raise InputError(f"The method name {name!r} may hold only letters, digits and the characters - _ . +")


def check_definition(method: Method[Any]) -> None:
    """Raise InputError if `method` cannot be named on a command line or stored in a record."""
    check_method_name(method.name)
    if not dataclasses.is_dataclass(method.config) or isinstance(method.config, type):
        raise InputError(f"The config of {method.name} must be an instance of a frozen dataclass, as in Config().")
    values = dataclasses.asdict(method.config)
    try:
        json.dumps(values)
    except TypeError as error:
        raise InputError(f"The config of {method.name} may hold only JSON values and tuples: {error}.") from error
    for changes in (method.quick, method.standard, method.search_space, *method.per_dataset.values()):
        if unknown := sorted(changes.keys() - values.keys()):
            raise InputError(f"{method.name} refers to {', '.join(unknown)}, which its config does not have.")
    for name, domain in method.search_space.items():
        is_range = isinstance(domain, Range) and domain.low <= domain.high and (domain.low > 0 or not domain.log)
        if not (is_range or (isinstance(domain, Choice) and domain.options)):
            raise InputError(
                f"The search space of {method.name} has {name}={domain!r}. Expected harness.Choice(a, b, ...), or "
                "harness.Range(low, high) with low <= high, and low > 0 if log=True."
            )


def get_method(name: str) -> Method[Any]:
    """Return the built-in method `name`, from which `dataclasses.replace` derives another."""
    methods = get_built_in_methods()
    return methods[resolve_name(name, methods, "built-in method")]


def find_method(method: str | Method[Any], plugins: Iterable[str | Path] = ()) -> Method[Any]:
    if isinstance(method, Method):
        return method
    methods = load_methods(plugins)
    return methods[resolve_name(method, methods, "method")]
