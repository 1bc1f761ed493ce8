"""Hashes a method's code, and serializes that same code for other processes."""

import importlib
import pickle
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from harness.registry.import_scope import ImportScope, ModuleFile
from harness.registry.plugins import PLUGIN_PREFIX, get_import_scope, list_method_parts
from harness.registry.side_effects import PluginCode, SideEffects
from harness.registry.source_files import collect_source
from harness_datasets.corpus import Corpus
from harness_datasets.fingerprint.module_origin import DRIVER_PACKAGE, find_project_file, get_top_level_name, is_project
from harness_datasets.fingerprint.trace import CodeTrace
from harness_datasets.graph import Graph
from harness_datasets.support.errors import InputError
from harness_datasets.support.hashes import compute_digest
from harness_datasets.task import Task
from harness_datasets.text.tokens import Mentions, Tokens
from harness_methods.contract import Method
from harness_methods.registry import get_built_in_methods

INPUT_CLASSES = (Task, Graph, Corpus, Tokens, Mentions)
"""The classes of a method's inputs. Their code is hashed, since a method runs it without naming them."""


class CodeMismatchError(InputError):
    """A worker's copy of one of this project's modules differs from the driver's."""


class _LoadedMethod(NamedTuple):
    method: Method[Any]
    scope: ImportScope
    side_effects: SideEffects


class MethodBundle:
    """A method with its code hash and modules. A process that unpickles it imports the method on first use."""

    def __init__(self, method: Method[Any]) -> None:
        self.name, self.token = method.name, uuid.uuid4().hex
        self.is_built_in = any(method is each for each in get_built_in_methods().values())
        scope = get_import_scope(method)
        self._loaded: _LoadedMethod | None = _LoadedMethod(method, scope, copy(scope.side_effects))
        self._serialized: _SerializedMethod | None = None
        with self.activate():
            # A plugin file's import-time code is hashed even if the method uses nothing from that file.
            plugins = [name for name in scope.files if name.startswith(PLUGIN_PREFIX)]
            self._trace = _trace_method(method, plugins, method.expand, method.prepare)
            self.preparation_digest = _trace_method(method, plugins, method.prepare).digest if method.prepare else ""
            # Read now, so that an edit during the run changes nothing.
            self._files = _read_user_files(self._trace, scope)
        for code in self._trace.user_code:
            scope.side_effects.code.add(code)
        scope.side_effects.code.imported_modules |= self._trace.libraries
        scope.side_effects.code.own_packages |= set(map(get_top_level_name, self._files))
        self.source = collect_source(self._files, self._trace.user_code)
        self.user_files = [file.path for file in self._files.values()]
        user_owner = compute_digest(plugins, scope.directory) if plugins else self.token
        self.owner = "" if self.is_built_in else user_owner
        """Identifies the plugin. A worker runs a method only if its earlier methods had the same owner or none."""
        self.libraries, self.strings = sorted(self._trace.libraries), self._trace.list_strings()
        self.packages, self.plugin_directory = set(map(get_top_level_name, self._files)), scope.directory or ""
        self._edited = self._trace.edited_modules
        self._project_hashes = {module: _hash_source_file(file) for module, file in self._trace.project_files.items()}
        self.digest, self.uncacheable_reasons = self._trace.digest, list(dict.fromkeys(self._trace.uncacheable_reasons))

    @property
    def method(self) -> Method[Any]:
        return self._load().method

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Install the method's modules and side effects for the block. All method code runs inside it."""
        _, scope, side_effects = self._load()
        with (
            scope.activate(),
            nullcontext() if self.is_built_in else side_effects.activate(),
        ):
            yield

    def dumps(self, value: object) -> bytes:
        """Return a pickle of `value` that `pickle.loads` can read wherever this bundle is active."""
        import cloudpickle

        with self.activate(), _pickle_by_value(self._edited):
            return cloudpickle.dumps(value)

    def get_serialization_error(self) -> str | None:
        """Return the error that a worker would get when it deserializes the method, or None."""
        try:
            pickle.loads(pickle.dumps(self)).method  # noqa: B018
        except Exception as error:
            return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        return None

    def _load(self) -> _LoadedMethod:
        if self._loaded is None:
            assert self._serialized
            self._loaded = self._serialized.deserialize()
        return self._loaded

    def __getstate__(self) -> dict[str, Any]:
        self._serialized = self._serialized or self._serialize()
        return {name: value for name, value in vars(self).items() if name not in ("_trace", "_files")} | {
            "_loaded": None
        }

    def _serialize(self) -> "_SerializedMethod":
        serialized = _SerializedMethod(
            self._load().scope.directory, self._files, self._project_hashes, self._load().side_effects.code
        )
        try:
            serialized.method = self.dumps(self.method)
        except Exception as error:
            serialized.error_message = f"the method cannot be sent to a worker: {error}"
        for (module, owner, name), value in self._trace.attributes.items():
            with suppress(Exception):  # An unpicklable value, such as a lock, is recreated by the import.
                serialized.attributes.setdefault(module, []).append((owner, name, self.dumps(value)))
        return serialized


class ConfiguredMethod:
    """A method bundle with one config, whose class may exist only while the bundle is active."""

    def __init__(self, program: MethodBundle, config: Any) -> None:
        self.bundle = program
        vars(self)["config"] = config

    @cached_property
    def config(self) -> Any:
        with self.bundle.activate():
            return pickle.loads(self._pickled)

    @cached_property
    def _pickled(self) -> bytes:
        try:
            return self.bundle.dumps(self.config)
        except Exception:  # Serializing the method fails too, since it holds such a config, and reports the cause.
            return b""

    def __getstate__(self) -> dict[str, Any]:
        return {"bundle": self.bundle, "_pickled": self._pickled}


@dataclass
class _SerializedMethod:
    directory: str | None
    files: dict[str, ModuleFile]
    project_hashes: dict[str, str]
    """The source hash of each project module. These modules are compared, not sent."""
    code: PluginCode
    method: bytes = b""
    attributes: dict[str, list[tuple[str, str, bytes]]] = field(default_factory=dict)
    """By module name: the class name if any, the attribute name and the pickle of each hashed value."""
    error_message: str = ""

    def deserialize(self) -> _LoadedMethod:
        if self.error_message:
            raise InputError(self.error_message)
        for module, expected in self.project_hashes.items():
            if (file := find_project_file(module)) is None or _hash_source_file(file) != expected:
                raise CodeMismatchError(
                    f"This worker's copy of {module} is not the driver's. Install the same version on every node, "
                    "or run the command again if the file was edited during the run."
                )
        scope = ImportScope(self.directory, dict(self.files), self._restore_attributes)
        scope.side_effects.code = self.code
        with scope.activate(), scope.side_effects.activate():
            try:
                for name in self.files:
                    if name.startswith(PLUGIN_PREFIX):
                        importlib.import_module(name)
                return _LoadedMethod(pickle.loads(self.method), scope, scope.side_effects)
            except FileNotFoundError as error:
                raise InputError(
                    f"The method reads {error.filename} on import, and this worker has no such file. "
                    "Read it in `prepare`, which runs on the driver."
                ) from error

    def _restore_attributes(self, module: ModuleType) -> None:
        """Assign the driver's attribute values to `module` where they differ, as after a patch or a file edit."""
        import cloudpickle

        for owner, name, pickled in self.attributes.get(module.__name__, ()):
            try:
                holder: Any = reduce(getattr, filter(None, owner.split(".")), module)
            except AttributeError:  # A local class, which is pickled by value.
                continue
            with suppress(Exception):
                if cloudpickle.dumps(vars(holder)[name]) == pickled:
                    continue
            setattr(holder, name, pickle.loads(pickled))


def _trace_method(method: Method[Any], plugins: list[str], *functions: object) -> CodeTrace:
    def strip_metadata(value: object) -> object:
        """Reduce a Method to its code and config, so that its name and citation are not hashed."""
        return (value.expand, value.prepare, value.config) if isinstance(value, Method) else value

    # The installed package that defines the method is traced as user code, not as a library.
    method_packages = {
        get_top_level_name(getattr(part, "__module__", None) or "") for part in list_method_parts(method)
    }
    method_packages = {
        top for top in method_packages - sys.stdlib_module_names if top != DRIVER_PACKAGE and not is_project(top)
    }
    return CodeTrace((*functions, type(method.config), *INPUT_CLASSES), method_packages, strip_metadata, plugins)


def _read_user_files(trace: CodeTrace, scope: ImportScope) -> dict[str, ModuleFile]:
    files = dict(scope.files)
    for name, module in trace.modules.items():
        path, directories = getattr(module, "__file__", None), getattr(module, "__path__", None)
        if name not in files and (path.endswith(".py") and Path(path).is_file() if path else directories):
            files[name] = ModuleFile.from_path(path, directories)
    return files


def _hash_source_file(file: Path) -> str:
    return compute_digest(*file.read_bytes().splitlines())


@contextmanager
def _pickle_by_value(modules: Iterable[str]) -> Iterator[None]:
    """Pickle `modules` by value in the block. They were edited after import, so workers cannot import them."""
    import cloudpickle

    registered = cloudpickle.list_registry_pickle_by_value()
    unregistered = [sys.modules[name] for name in modules if name in sys.modules and name not in registered]
    for module in unregistered:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in unregistered:
            cloudpickle.unregister_pickle_by_value(module)
