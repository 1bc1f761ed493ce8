"""Parses and hashes Python source, ignoring comments, docstrings and formatting."""

import ast
import importlib.util
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from types import CodeType

from harness_datasets.support.hashes import compute_digest

Import = tuple[str, str | None]
"""A module name, and the name imported from it or None for the module itself."""

_NEVER_RUN = ("TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class ParsedModule:
    """One module's syntax tree. Text that does not parse is treated as empty, and matches no loaded function."""

    def __init__(self, text: str | bytes, package: str) -> None:
        self._package = package
        try:
            self._tree = ast.parse(text)
        except (SyntaxError, ValueError):
            self._tree = ast.Module([], [])
        self.bindings: defaultdict[str, list[ast.stmt | Import]] = defaultdict(list)
        """The statements and imports that bind each top-level name."""
        self.effects: list[ast.stmt] = []
        """The top-level statements that do more than bind a name, such as a call that seeds a library."""
        for statement in self._tree.body:
            self._index_statement(statement)

    def _index_statement(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias, imported in zip(statement.names, self.iter_imports(statement), strict=True):
                self.bindings[alias.asname or alias.name.partition(".")[0]].append(imported)
        elif isinstance(statement, _DEFINITIONS):
            self.bindings[statement.name].append(statement)
        elif names := _list_assigned_names(statement):
            for name in names:
                self.bindings[name].append(statement)
        elif not (_is_docstring(statement) or (isinstance(statement, ast.If) and _is_never_run(statement))):
            self.effects.append(statement)

    def iter_imports(self, within: ast.AST | None = None) -> Iterator[Import]:
        """Yields every import in the statement `within`, or in the module, including those inside functions."""
        for node in _list_nodes(within or self._tree):
            if isinstance(node, ast.Import):
                yield from ((alias.name, None) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_module_name(node.module or "", node.level, self._package)
                yield from ((module, alias.name) for alias in node.names)

    def hash_function_source(self, code: CodeType) -> str | None:
        """Returns the hash of the function that compiles to `code`, or None if this source does not contain it."""
        found = self._functions.get(hash_bytecode(code))
        return compute_digest(found[0], [hash_syntax_tree(node) for node in found[1]]) if found else None

    @cached_property
    def _functions(self) -> dict[str, tuple[int, list[ast.AST]]]:
        """Maps each bytecode hash to an ordinal and syntax nodes. The ordinal separates lambdas on one line."""
        nodes: defaultdict[tuple[str, int], list[ast.AST]] = defaultdict(list)
        for node in _list_nodes(self._tree):
            if isinstance(node, ast.Lambda):
                nodes["<lambda>", node.lineno].append(node)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                nodes[node.name, min(part.lineno for part in (node, *node.decorator_list))].append(node)
        try:
            module = compile(self._tree, "", "exec", dont_inherit=True)
        except SyntaxError:
            return {}
        functions: dict[str, tuple[int, list[ast.AST]]] = {}
        seen: defaultdict[tuple[str, int], int] = defaultdict(int)
        for code in walk_code_objects(module):
            if (location := (code.co_name, code.co_firstlineno)) in nodes:
                functions.setdefault(hash_bytecode(code), (seen[location], nodes[location]))
                seen[location] += 1
        return functions


@lru_cache(maxsize=1024)
def parse_module(text: str | bytes, package: str = "") -> ParsedModule:
    return ParsedModule(text, package)


def resolve_module_name(module: str, level: int, package: str) -> str:
    try:
        return importlib.util.resolve_name("." * level + module, package)
    except ImportError:
        return module


@cache
def hash_syntax_tree(node: ast.AST) -> str:
    """Returns a hash of `node`. Unlike `ast.dump`, it omits the empty fields that each new Python adds."""

    def to_json(part: object) -> object:
        if isinstance(part, list):
            return [to_json(item) for item in part if not _is_docstring(item)]
        if isinstance(part, ast.AST):
            fields = {
                name: to_json(value) for name, value in ast.iter_fields(part) if value is not None and value != []
            }
            return [type(part).__name__, fields]
        return repr(part)

    return compute_digest(to_json(node))


@cache
def list_used_names(node: ast.AST) -> list[str]:
    """Returns the names in `node`, except those in annotations, which do not affect execution."""
    annotations = (getattr(child, field, None) for child in _list_nodes(node) for field in ("annotation", "returns"))
    skipped = {part for annotation in annotations if annotation for part in ast.walk(annotation)}
    return sorted({child.id for child in _list_nodes(node) if isinstance(child, ast.Name) and child not in skipped})


def hash_bytecode(code: CodeType) -> str:
    """Returns a hash of `code` without file names and line numbers. It is specific to a Python minor version."""

    def encode_constant(value: object) -> object:
        if isinstance(value, CodeType):
            return hash_bytecode(value)
        return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)

    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return compute_digest(
        code.co_code, code.co_exceptiontable, [names, arguments, [*map(encode_constant, code.co_consts)]]
    )


def walk_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code_objects(constant)


@cache
def _list_nodes(root: ast.AST) -> list[ast.AST]:
    return list(ast.walk(root))


def _list_assigned_names(statement: ast.stmt) -> list[str]:
    """Returns the names that `statement` assigns, or [] if it is not an assignment to names only."""
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign):
        targets = [statement.target]
    else:
        return []
    parts = [part for target in targets for part in ast.walk(target)]
    if any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts):
        return []
    return [part.id for part in parts if isinstance(part, ast.Name)]


def _is_never_run(statement: ast.If) -> bool:
    return not statement.orelse and ast.unparse(statement.test) in _NEVER_RUN


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
