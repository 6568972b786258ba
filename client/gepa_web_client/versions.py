"""Gives a function a version that changes with its code, so that the old code's scores are not reused."""

import ast
import dis
import hashlib
import sys
import sysconfig
import time
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import partial
from importlib.util import find_spec, resolve_name
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

LIBRARIES = [Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).parent.resolve()]
PLAIN = (str, bytes, int, float, complex, range, PurePath, type(None))
DEEPEST = 30
IMPORTED_AT = time.time()

# For each version that was in use when a runner stopped: what its code and data had become by then.
_versions_by_end_state: dict[str, str] = {}


class Version:
    """Covers the function, the values that it reads, and the user's own files that it imports.

    What the function itself changes as it runs, such as a cache or a counter, makes no new version.
    """

    def __init__(self, function: object) -> None:
        self._function, state = function, _Reader().digest(function)
        self.text = _versions_by_end_state.get(state, state)

    def note_end(self) -> None:
        _versions_by_end_state[_Reader().digest(self._function)] = self.text


class _Reader:
    def __init__(self) -> None:
        self.open: list[int] = []
        self.known: dict[int, tuple[object, str]] = {}
        self.files: dict[str, str] = {}

    def digest(self, function: object) -> str:
        own = self.read(function)
        return _hash([own, *sorted(self.files.values())])[:16]

    def read(self, value: Any) -> str:
        if isinstance(value, PLAIN):
            return repr(value)
        if id(value) in self.open or len(self.open) > DEEPEST:
            return "…"
        if id(value) not in self.known:
            self.open.append(id(value))
            # The value is kept, or another could be given its id.
            self.known[id(value)] = value, _hash(list(self.parts(value)))
            self.open.pop()
        return self.known[id(value)][1]

    def parts(self, value: Any) -> Iterator[str]:
        yield type(value).__name__
        if isinstance(value, dict):
            yield from (self.read(part) for pair in list(value.items()) for part in pair)
        elif isinstance(value, list | tuple):
            yield from map(self.read, list(value))
        elif isinstance(value, Set):
            yield from sorted(map(self.read, list(value)))
        elif isinstance(value, partial):
            yield self.read([value.func, value.args, value.keywords])
        elif isinstance(value, MethodType):
            yield self.read([value.__func__, value.__self__])
        elif isinstance(value, ModuleType):
            self.add_module(value.__name__)
            yield value.__name__
        elif isinstance(value, FunctionType):
            yield from self.function_parts(value)
        elif isinstance(value, CodeType):
            yield self.read([value.co_code, value.co_consts, value.co_names])
        elif isinstance(value, type):
            yield value.__qualname__
            self.add_module(value.__module__)
            if _is_read_from_memory(value.__module__):
                members = {name: each for name, each in vars(value).items() if name[0] != "_" or callable(each)}
                yield self.read([members, value.__bases__])
        else:
            yield self.read([type(value), *(getattr(value, name, None) for name in _holders(value))])

    def function_parts(self, function: FunctionType) -> Iterator[str]:
        module = function.__globals__.get("__name__", "__main__")
        yield self.read([function.__defaults__, function.__kwdefaults__])
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                yield self.read(cell.cell_contents)
        self.add_module(module)
        if not _is_read_from_memory(module):
            yield f"{function.__qualname__} {function.__code__.co_firstlineno}"
            return
        yield self.read(function.__code__)
        for instruction in _instructions(function.__code__):
            if instruction.opname == "IMPORT_NAME":
                self.add_module(instruction.argval)
            elif instruction.opname == "LOAD_GLOBAL":
                yield self.read(function.__globals__.get(instruction.argval))

    def add_module(self, name: str) -> None:
        """Adds a module's file and those that it imports, if it is the user's own."""
        if name in self.files or _is_typed_in(name) or (path := _own_file(name)) is None:
            return
        source = path.read_bytes().replace(b"\r\n", b"\n")
        self.files[name] = hashlib.sha256(source).hexdigest()
        if _is_read_from_memory(name):
            self.files[name] += self.read([each for key, each in vars(sys.modules[name]).items() if key[:2] != "__"])
        with suppress(SyntaxError, ImportError):
            for imported in _imports(source, package=name if path.stem == "__init__" else name.rpartition(".")[0]):
                self.add_module(imported)


def _is_read_from_memory(module: str) -> bool:
    """Whether no file shows its code. A notebook goes on running the old code of a file that is edited meanwhile."""
    path = _own_file(module) if module in sys.modules else None
    return _is_typed_in(module) or bool(path and path.stat().st_mtime > IMPORTED_AT)


def _holders(value: object) -> list[str]:
    """Names the attributes that count of an object. A library's is opaque, but for a function that it wraps."""
    module = type(value).__module__
    if module != "builtins" and (_is_typed_in(module) or _own_file(module)):
        return ["__dict__"]
    if isinstance(value, property):
        return ["fget"]
    return ["__wrapped__"] if callable(value) or isinstance(value, classmethod) else []


def _is_typed_in(module: str) -> bool:
    """Whether it is a notebook or the running script, whose other lines are no part of the agent."""
    return module == "__main__" or (module not in sys.modules and _own_file(module) is None)


def _own_file(name: str) -> Path | None:
    """Finds a module's source, unless it is installed. It imports no library to do so."""
    parent = name.rpartition(".")[0]
    try:
        if name not in sys.modules and parent and parent not in sys.modules and not _own_file(parent):
            return None
        origin = getattr(sys.modules[name], "__file__", None) if name in sys.modules else None
        origin = origin or ((spec := find_spec(name)) and spec.origin)
    except (ImportError, ValueError, AttributeError):
        return None
    path = Path(origin or "").resolve()
    is_installed = {"site-packages", "dist-packages"} & set(path.parts) or any(map(path.is_relative_to, LIBRARIES))
    return path if path.suffix == ".py" and path.is_file() and not is_installed else None


def _imports(source: bytes, *, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (module := resolve_name("." * node.level + (node.module or ""), package))
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _hash(parts: list[str]) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()
