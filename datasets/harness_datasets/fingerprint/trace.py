"""Computes a fingerprint: a hash of some functions and of all the code and values that they can reach.

It follows live objects, so it covers closures, partials, reloaded modules and values read on import. A function counts
by its syntax tree, so comments, docstrings, layout and the version of Python do not. What this project imports inside
functions is read from its files instead, definition by definition, so that a fingerprint never imports torch. An
installed library counts by name and version. Code that cannot be identified gets a random hash.
"""

import ast
import copyreg
import dataclasses
import dis
import importlib
import io
import linecache
import sys
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from enum import Enum
from functools import cache, cached_property
from pathlib import Path
from threading import Lock, RLock, local
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from harness_datasets.fingerprint.module_origin import (
    DRIVER_PACKAGE,
    find_project_file,
    get_library_version,
    get_top_level_name,
    is_library,
    is_project,
)
from harness_datasets.fingerprint.source_code import (
    Import,
    ParsedModule,
    hash_bytecode,
    hash_syntax_tree,
    list_used_names,
    parse_module,
    resolve_module_name,
    walk_code_objects,
)
from harness_datasets.support.hashes import compute_digest, compute_file_digest

MAX_STRING_COUNT, MAX_STRING_LENGTH = 2000, 4096
NETWORK_MODULE = f"{DRIVER_PACKAGE}.nn"
"""It re-exports project code, which is traced although the driver's package is not."""
_IMPORT_TIME = time.time()
_UNTRACED_PACKAGES = ("harness_datasets.support", "harness_datasets.fingerprint")
"""Caches, downloads and progress bars change no result."""
_PRIMITIVE_TYPES = (type(None), bool, int, float, complex, str, type(...))
_STATELESS_TYPES = (type(Lock()), type(RLock()), local, ContextVar, io.TextIOBase)
_DYNAMIC_LOOKUPS = (
    *("builtins.__import__", "builtins.eval", "builtins.exec", "builtins.globals", "sys.modules", "sys.path"),
    *("importlib.import_module", "importlib.reload", "importlib.util.spec_from_file_location"),
    *("runpy.run_module", "runpy.run_path"),
    *("harness.get_method", "harness.registry.plugins.get_method"),
)
_IGNORED_CLASS_ATTRIBUTES = (
    *("__annotate_func__", "__annotations__", "__annotations_cache__", "__abstractmethods__", "__dataclass_fields__"),
    *("__dataclass_params__", "__dict__", "__doc__", "__firstlineno__", "__match_args__", "__module__"),
    *("__orig_bases__", "__parameters__", "__replace__", "__slotnames__", "__static_attributes__", "__weakref__"),
    *("__annotate__", "__classdictcell__", "__type_params__", "_abc_impl"),
)


def compute_fingerprint(*roots: object) -> str:
    """Returns a hash of the code that `roots` reach, for a cache key. The driver's own functions are traced too."""
    return CodeTrace(roots, user_packages=[DRIVER_PACKAGE]).digest


class CodeTrace:
    """The fingerprint of `roots`, with the modules, values and libraries that they reach.

    `user_packages` count as user code although they are installed. `reduce_value` may replace an object by its relevant
    parts. `imported` names modules whose import side effects count, whether or not they are used.
    """

    def __init__(
        self,
        roots: object,
        user_packages: Collection[str] = (),
        reduce_value: Callable[[Any], object] = lambda value: value,
        imported: Collection[str] = (),
    ) -> None:
        self.uncacheable_reasons: list[str] = []
        """Why the code cannot be identified."""
        self.modules: dict[str, ModuleType] = {}
        """The user's modules that were reached, with the user modules that they import."""
        self.edited_modules: set[str] = set()
        """The names in `modules` whose file has changed since it was loaded."""
        self.attributes: dict[tuple[str, str, str], object] = {}
        """The values that were read, by the user's module, the class in it if any, and the name."""
        self.user_code: list[CodeType] = []
        self._strings: list[str] = []
        self.libraries: set[str] = set()
        """The top-level names of the installed libraries that the code uses."""
        self.project_files: dict[str, Path] = {}
        self._user_packages, self._reduce_value = user_packages, reduce_value
        self._tokens: list[object] = []
        self._ordinals: dict[object, tuple[int, object]] = {}
        self._is_library_by_name: dict[str, bool] = {}
        try:
            self._visit_value(roots)
            for name in imported:
                self._visit_import_effects(name)
        except RecursionError:
            self.uncacheable_reasons.append("it uses a value that is nested too deeply")
        self.digest = compute_digest(self._tokens, uuid.uuid4().hex if self.uncacheable_reasons else "")

    def list_strings(self) -> list[str]:
        """Returns the string constants of the user's code, and then the first strings and paths among the values."""
        constants = (
            constant for code in self.user_code for item in walk_code_objects(code) for constant in item.co_consts
        )
        flat = (part for constant in constants for part in (constant if isinstance(constant, tuple) else [constant]))
        strings = (*flat, *self._strings)
        return list(dict.fromkeys(text for text in strings if isinstance(text, str) and len(text) < MAX_STRING_LENGTH))

    def _is_new(self, key: object, referent: object = None) -> bool:
        """Returns whether `key` is unseen, else emits its ordinal. Retains `referent` so that its id is not reused."""
        if key in self._ordinals:
            self._tokens.append(self._ordinals[key][0])
            return False
        self._ordinals[key] = len(self._ordinals), referent
        return True

    def _is_library(self, module: object) -> bool:
        if str(module).startswith(_UNTRACED_PACKAGES):
            return True
        name = get_top_level_name(str(module))
        if name not in self._is_library_by_name:
            self._is_library_by_name[name] = (
                name not in self._user_packages and name in sys.modules and is_library(name)
            )
        return self._is_library_by_name[name]

    def _emit_library_name(self, module: object, name: str = "") -> None:
        """Emits a reference to `name` in the library module `module`."""
        top_level_name = get_top_level_name(str(module))
        self._tokens.append([str(module), name])
        self._add_library(top_level_name)

    def _add_library(self, top_level_name: str) -> None:
        if not (
            top_level_name == DRIVER_PACKAGE
            or is_project(top_level_name)
            or top_level_name in sys.stdlib_module_names
            or top_level_name in self.libraries
        ):
            self.libraries.add(top_level_name)
            self._tokens.append(get_library_version(top_level_name))

    def _visit_value(self, value: Any) -> None:
        value = self._reduce_value(value)
        value_type = type(value)
        if issubclass(value_type, str | Path) and len(self._strings) < MAX_STRING_COUNT:
            self._strings.append(str(value))
        if value_type in _PRIMITIVE_TYPES:
            self._tokens.append(repr(value))
        elif value_type is bytes or (value_type is np.ndarray and not value.dtype.hasobject):
            self._tokens.append(compute_digest(value))
        elif value_type in (set, frozenset):
            self._visit_values("set", sorted(value, key=repr))
        elif value_type is tuple:
            self._visit_values("tuple", value)
        elif self._is_new(id(value), value):
            self._visit_object(value)

    def _visit_values(self, label: str, values: Collection[object]) -> None:
        self._tokens.append([label, len(values)])
        for value in values:
            self._visit_value(value)

    def _visit_object(self, value: Any) -> None:
        value_type, torch = type(value), sys.modules.get("torch")
        if value_type is list:
            self._visit_values("list", value)
        elif value_type in (dict, MappingProxyType):
            self._visit_values("dict", value.items())
        elif isinstance(value, ModuleType):
            self._visit_module(value)
        elif isinstance(value, type):
            self._visit_class(value)
        elif value_type is FunctionType:
            self._visit_function(value)
        elif value_type is BuiltinFunctionType and isinstance(value.__self__, ModuleType):
            self._tokens.append(value.__name__)
            self._visit_value(value.__self__)
        elif isinstance(value, property):
            self._visit_values("property", (value.fget, value.fset))
        elif isinstance(value, cached_property):
            self._visit_value(value.func)
        elif (
            self._is_library(value_type.__module__) and hasattr(value, "__wrapped__") and not hasattr(value, "__self__")
        ):
            self._visit_values(
                value_type.__name__, [value.__wrapped__]
            )  # A cache, a static method or a compiled kernel.
        elif isinstance(value, _STATELESS_TYPES):
            self._tokens.append("stateless")
        elif isinstance(value, Path) and (bundled := _hash_bundled_file(value)):
            self._tokens.append(bundled)
        elif torch and isinstance(value, torch.Tensor):  # Its pickle holds a memory address.
            self._visit_values(str(value.dtype), [value.detach().to_dense().cpu().double().numpy()])
        else:
            self._visit_reduced(value)

    def _visit_reduced(self, value: Any) -> None:
        """Visits the parts from which pickle would rebuild `value`."""
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            parts: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            self.uncacheable_reasons.append(f"it uses a {type(value).__name__}, whose content cannot be read")
            return
        if isinstance(parts, str):
            self._visit_values(parts, [type(value)])
        else:
            self._visit_values("object", [list(part) if isinstance(part, Iterator) else part for part in parts])

    def _visit_class(self, cls: type) -> None:
        if self._is_library(cls.__module__):
            self._emit_library_name(cls.__module__, cls.__qualname__)
            return
        self._visit_import_effects(cls.__module__)
        self._visit_values("class", (type(cls), *cls.__bases__))
        if dataclasses.is_dataclass(cls):
            for field in dataclasses.fields(cls):
                defaults = [item for item in (field.default, field.default_factory) if item is not dataclasses.MISSING]
                self._visit_values(field.name, defaults)
        if issubclass(cls, Enum):
            self._visit_value({name: member.value for name, member in cls.__members__.items()})
        for name, value in sorted(vars(cls).items()):
            is_enum_part = issubclass(cls, Enum) and (name.startswith("_") and name.endswith("_"))
            if not (
                name in _IGNORED_CLASS_ATTRIBUTES or is_enum_part or isinstance(value, cls) or _is_generated(value)
            ):
                self._visit_attribute(cls.__module__, cls.__qualname__, name, value)

    def _visit_attribute(self, module: str, owner: str, name: str, value: object) -> None:
        if module in self.modules:
            self.attributes[module, owner, name] = value
        self._visit_values(name, [value])

    def _visit_function(self, function: FunctionType) -> None:
        code, module = function.__code__, str(function.__globals__.get("__name__"))
        cells = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
        if self._is_library(module):
            self._emit_library_name(module, code.co_name)
            # A decorator's wrapper, or a closure that a library made for the user.
            if not self._is_library(function.__module__) or "<locals>" in function.__qualname__:
                self._visit_values("closure", cells)
            return
        self._visit_import_effects(module)
        if not is_project(module):
            self.user_code.append(code)
        linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename))
        source_hash = parse_module(text, function.__globals__.get("__package__") or "").hash_function_source(code)
        if source_hash is None and text and module in self.modules:
            self.edited_modules.add(module)
        self._tokens.append(source_hash or hash_bytecode(code))
        self._visit_values("given", (function.__defaults__, function.__kwdefaults__, *cells, *vars(function).items()))
        chains, imports = _find_references(code, function.__globals__.get("__package__") or "")
        for name, *path in chains:
            if name in function.__globals__ and not name.startswith("__"):
                self._visit_global(module, name, function.__globals__[name], path, function)
            else:
                self._check_dynamic_lookup(f"builtins.{name}", function)
        for imported, imported_name in imports:
            self._check_dynamic_lookup(f"{imported}.{imported_name}", function)
            self._visit_local_import(imported, imported_name)

    def _visit_global(self, module: str, name: str, value: Any, path: list[str], caller: FunctionType) -> None:
        """Visits the global `name`. For a module that is accessed through `path`, visits only that attribute."""
        if isinstance(value, ModuleType) and path:
            if get_top_level_name(value.__name__) != DRIVER_PACKAGE and self._is_library(value.__name__):
                self._check_dynamic_lookup(".".join([value.__name__, *path]), caller)
            elif hasattr(value, path[0]):
                self._visit_import_effects(value.__name__)
                self._visit_global(value.__name__, path[0], getattr(value, path[0]), path[1:], caller)
                return
        elif isinstance(value, FunctionType):
            self._check_dynamic_lookup(f"{value.__module__}.{value.__name__}", caller)
        self._visit_attribute(module, "", name, value)

    def _check_dynamic_lookup(self, dotted_name: str, caller: FunctionType) -> None:
        found = next((name for name in _DYNAMIC_LOOKUPS if f"{dotted_name}.".startswith(f"{name}.")), None)
        if found and not is_project(caller.__module__):
            self.uncacheable_reasons.append(
                f"{caller.__name__} finds code by name, with {found.removeprefix('builtins.')}"
            )

    def _visit_local_import(self, module: str, name: str | None) -> None:
        if is_project(module):
            self._visit_definition((module, name))
        elif module == NETWORK_MODULE:
            self._visit_value(importlib.import_module(module))
        elif module == DRIVER_PACKAGE:
            self._visit_value(getattr(importlib.import_module(module), name or "Lexicon", None))
        elif get_top_level_name(module) not in self._user_packages and is_library(module):
            self._emit_library_name(module)
        else:
            try:
                loaded = __import__(module, fromlist=[name] if name else [])
            except (Exception, SystemExit) as error:
                self.uncacheable_reasons.append(f"{module} cannot be imported here ({type(error).__name__}: {error})")
                return
            self._visit_import_effects(module)
            if name and hasattr(loaded, name):
                self._visit_attribute(module, "", name, getattr(loaded, name))
            else:
                self._visit_value(loaded)

    def _visit_module(self, module: ModuleType) -> None:
        if module.__name__ == NETWORK_MODULE:
            self._visit_values(NETWORK_MODULE, [getattr(module, name) for name in module.__all__])
        elif self._is_library(module.__name__):
            self._emit_library_name(module.__name__)
        elif is_project(module.__name__):
            self._visit_definition((module.__name__, None))
        elif (file := getattr(module, "__file__", None)) and not file.endswith(".py"):
            self._tokens.append(compute_file_digest(Path(file)))
        else:
            self._visit_import_effects(module.__name__)
            for name, value in sorted(vars(module).items()):
                if not name.startswith("__"):
                    self._visit_attribute(module.__name__, "", name, value)

    def _visit_import_effects(self, name: str) -> None:
        """Visits the import side effects of module `name`, once. `__main__` is skipped, since it is never imported."""
        if is_project(name):
            self._load_project_source(name)
            return
        module = sys.modules.get(name)
        if module is None or name in self.modules or name == "__main__" or self._is_library(name):
            return
        self.modules[name] = module
        self._visit_import_effects(name.rpartition(".")[0])
        file = Path(getattr(module, "__file__", None) or "")
        if file.suffix != ".py" or not file.is_file():
            return
        source = parse_module(file.read_bytes(), module.__package__ or "")
        for effect in source.effects:
            called = (vars(module).get(used) for used in list_used_names(effect))
            self._visit_values(hash_syntax_tree(effect), [value for value in called if isinstance(value, FunctionType)])
        nested = [item for effect in source.effects for item in source.iter_imports(effect)]
        for imported in (*nested, *(item for bound in source.bindings.values() for item in bound)):
            if isinstance(imported, tuple) and not is_project(imported[0]):
                self._visit_import_effects(imported[0])
                self._visit_import_effects(f"{imported[0]}.{imported[1]}")

    def _load_project_source(self, module: str) -> ParsedModule | None:
        file = self.project_files.get(module) or find_project_file(module)
        if file is None:
            return None
        status = file.stat()
        if module not in self.project_files and module in sys.modules and _IMPORT_TIME < status.st_mtime <= time.time():
            self.uncacheable_reasons.append(f"{module} was edited after this Python started")
        self.project_files[module] = file
        return _parse_file(file, status.st_mtime_ns, module if file.stem == "__init__" else module.rpartition(".")[0])

    def _visit_definition(self, imported: Import) -> None:
        """Visits a top-level name of a project module and its dependencies, from source and without importing."""
        module, name = imported
        self._add_library(get_top_level_name(module))
        source = self._load_project_source(module) if is_project(module) and not self._is_library(module) else None
        if source is None or not self._is_new(imported):
            return
        statements: list[ast.stmt | Import] = [*source.effects] if self._is_new(("effects", module)) else []
        if name is None:
            statements += [(module, item) for item in sorted(source.bindings)]
        else:
            statements += source.bindings.get(name) or [(f"{module}.{name}", None)]
        for statement in statements:
            if isinstance(statement, tuple):
                self._visit_definition(statement)
                continue
            self._tokens.append(hash_syntax_tree(statement))
            used = [(module, item) for item in list_used_names(statement) if item in source.bindings]
            for item in (*used, *source.iter_imports(statement)):
                self._visit_definition(item)


@cache
def _parse_file(file: Path, modified_ns: int, package: str) -> ParsedModule:
    return parse_module("".join(linecache.updatecache(str(file))), package)


@cache
def _find_references(code: CodeType, package: str) -> tuple[list[tuple[str, ...]], list[Import]]:
    """Returns the global names that `code` reads, each with its attribute chain, and the imports of `code`."""
    chains, imports = set(), set()
    for code_object in walk_code_objects(code):
        instructions = [
            instruction for instruction in dis.get_instructions(code_object) if instruction.opname != "EXTENDED_ARG"
        ]
        for index, instruction in enumerate(instructions):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
                end = index + 1
                while instructions[end].opname in ("LOAD_ATTR", "LOAD_METHOD"):
                    end += 1
                if instructions[end].opname == "CONTAINS_OP" and instructions[end - 1].argval == "modules":
                    end = index + 1  # Asking whether a module is loaded finds no code.
                chains.add(tuple(part.argval for part in instructions[index:end]))
            elif instruction.opname == "IMPORT_NAME":
                module = resolve_module_name(instruction.argval, instructions[index - 2].argval, package)
                imports |= {(module, name) for name in instructions[index - 1].argval or [None]}
    return sorted(chains), sorted(imports, key=repr)


def _is_generated(value: Any) -> bool:
    """Returns whether `value` is a generated dataclass or named tuple method. These vary with Python."""
    function = getattr(value, "__wrapped__", value)
    if not isinstance(function, FunctionType):
        return False
    module = str(function.__globals__.get("__name__"))
    return function.__code__.co_qualname.startswith("__create_fn__") or module.startswith(
        ("namedtuple_", "collections")
    )


def _is_filled(cell: Any) -> bool:
    try:
        return cell.cell_contents is cell.cell_contents
    except ValueError:
        return False


def _hash_bundled_file(path: Path) -> str | None:
    """Returns the content hash of a data file of this package, whose path varies by machine, or None."""
    return compute_file_digest(path) if path.is_relative_to(Path(__file__).parents[1]) and path.is_file() else None
