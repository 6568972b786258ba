"""The program in which a module of hooks runs, a thread for each call. hook_processes.py is the other end."""

import faulthandler
import importlib
import inspect
import logging
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache
from importlib.util import cache_from_source
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Lock, Thread
from types import ModuleType
from typing import Any, Self, SupportsFloat

from evolution.agents.chat import Message
from evolution.agents.imported_files import Files
from evolution.core.errors import Invalid
from evolution.core.problems import Example
from evolution.core.text import digest


class Task(str):
    """A problem as a hook sees it: the input text, with the rest of its row as attributes."""

    input: str
    expected: str
    extra: dict[str, Any]

    @classmethod
    def of(cls, example: Example) -> Self:
        task = cls(example.input)
        task.input, task.expected, task.extra = example.input, example.expected, example.extra
        return task


class Output(str):
    """An episode as a hook sees it: the output text, with the rest as attributes. Most of their names are Reef's."""

    stdout: str
    trajectory: tuple[Message, ...]
    folder: Path | None
    # A hook is never shown an episode that failed.
    exit_code, stderr, residue = 0, "", ()

    @classmethod
    def of(cls, text: str, transcript: list[Message], folder: Path | None) -> Self:
        output = cls(text)
        output.stdout, output.trajectory, output.folder = text, tuple(transcript), folder
        return output


@dataclass(frozen=True)
class HookModule:
    name: str
    folder: str
    source: bytes | None
    """That of a file beside the scenario. None for an installed module."""
    imports: Files = ()
    """The team's other files that it imports."""

    def version(self, own: str) -> str:
        return digest([own, sorted(content for _, content in self.imports)]) if self.imports else own


@dataclass(frozen=True)
class HookName:
    module: HookModule
    function: str
    method: str
    arguments: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.module.name}:{self.function}"


@dataclass(frozen=True, repr=False)
class Opaque:
    """Stands for an object that only the hook's process could rebuild."""

    text: str
    code: str

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.code


class HookError(Exception):
    """What a hook raised, as plain values. Its one argument is the original's repr."""

    kinds: tuple[str, ...] = ("HookError",)
    """The names of the original's class and of its bases."""
    status_code: int | None = None
    code: object = None
    traceback = ""
    cause: BaseException | None = None

    def __repr__(self) -> str:
        return str(self)


def main(descriptor: int, log_level: int) -> None:
    connection, sending = Connection(descriptor), Lock()
    os.set_inheritable(descriptor, False)
    # Ctrl-C reaches the whole group, and the parent decides what becomes of calls in flight.
    signal.signal(signal.SIGINT, lambda *_: None)

    def send(*message: object) -> None:
        with sending, suppress(OSError):
            connection.send(message)

    def answer(number: int, name: HookName, arguments: tuple[object, ...] | None) -> None:
        try:
            result = _load(name)[1] if arguments is None else _plain(_call(_load(name)[0], arguments))
        except BaseException as error:
            result = _described(error)
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        send(number, result)

    class ToParent(logging.Handler):
        """The parent formats each line, and masks keys in it."""

        def emit(self, record: logging.LogRecord) -> None:
            send(None, (record.name, record.levelno, self.format(record)))

    logging.basicConfig(handlers=[ToParent()], level=log_level, format="%(message)s")
    try:
        Thread(target=_exit_when_frozen, args=[connection.recv()], daemon=True).start()
        while True:
            Thread(target=answer, args=connection.recv(), daemon=True).start()
    except (EOFError, OSError):
        os._exit(0)


def _exit_when_frozen(seconds: float) -> None:
    """Ends the process once a hook has held the GIL this long. The timer is a C thread, which needs no GIL."""
    with Path(os.devnull).open("w") as nowhere:
        while True:
            # Loading a large library may hold it for long, and the parent limits that.
            limit = seconds if _load.cache_info().currsize else max(seconds, 120)
            faulthandler.dump_traceback_later(limit, exit=True, file=nowhere)
            time.sleep(min(seconds / 10, 1))


def _call(function: Callable[..., Any], arguments: tuple[object, ...]) -> object:
    returned = function(*arguments)
    # Imported late, since it would be a third of this program's start.
    return importlib.import_module("asyncio").run(returned) if inspect.iscoroutine(returned) else returned


@cache
def _load(name: HookName) -> tuple[Callable[..., Any], str]:
    try:
        module, version = _module(name.module)
        function = getattr(module, name.function)
        function = function() if inspect.isclass(function) else function
        function = function if inspect.isroutine(function) else getattr(function, name.method, function)
        signature = inspect.signature(function)
    except (Exception, SystemExit) as error:
        lacks_reef = isinstance(error, ModuleNotFoundError) and error.name in ("reef", "recipes")
        advice = ". A hook that imports Reef needs it installed beside gepa-web." if lacks_reef else ""
        raise Invalid(f"{name} cannot be loaded: {type(error).__name__}: {error}{advice}") from error
    try:
        signature.bind(*name.arguments)
    except TypeError:
        raise Invalid(f"{name} must take ({', '.join(name.arguments)}), and it takes {signature}.") from None
    return function, name.module.version(version)


@cache
def _module(wanted: HookModule) -> tuple[ModuleType, str]:
    sys.path.append(wanted.folder)
    for imported, _ in wanted.imports:
        # Bytecode is checked by size and whole seconds, which a quick edit can leave as they were.
        with suppress(OSError):
            Path(cache_from_source(imported)).unlink()
    if wanted.source is None:
        module = importlib.import_module(wanted.name)
        return module, digest(inspect.getsource(module))
    # From the source that was read, since the file may have been edited since.
    path, version = path_beside(wanted.folder, wanted.name), version_of(wanted.source)
    module = ModuleType(f"{path.stem}_{digest([str(path), version])[:12]}")
    module.__file__, module.__package__ = str(path), wanted.name.rpartition(".")[0]
    sys.modules[module.__name__] = module
    exec(compile(wanted.source, path, "exec"), vars(module))
    return module, version


def version_of(source: bytes) -> str:
    return digest(source.hex())


def path_beside(folder: str, module: str) -> Path:
    return Path(folder, *module.split(".")).with_suffix(".py")


def _plain(value: object) -> object:
    """Rebuilds a value from built-in types, so that the parent imports none of the hook's code to read it."""
    if value is None or type(value) in (bool, int, float, str, bytes, Decimal, Fraction):
        return value
    match value:
        case str():
            return str.__str__(value)
        case Mapping():
            return {_plain(key): _plain(item) for key, item in value.items()}
        case list():
            return list(map(_plain, value))
        case tuple():
            return tuple(map(_plain, value))
        case int():
            return int(value)
        case SupportsFloat():
            with suppress(Exception):
                # NumPy's integers and booleans stay what they are.
                return _plain(value.item()) if hasattr(value, "item") else float(value)
    return Opaque(str(value), repr(value))


def _described(error: BaseException, causes: int = 10) -> BaseException:
    if type(error).__module__ in ("evolution.agents.chat", "evolution.core.errors"):
        return error
    described = HookError(type(error).__name__)
    # A hook's own class may fail at any of these, and the call must still be answered.
    with suppress(Exception):
        described.kinds = tuple(kind.__name__ for kind in type(error).__mro__)
        described.args = (repr(error),)
        frames = [each for each in traceback.format_exception(error)[1:] if __file__ not in each]
        described.traceback = "".join(frames)
        cause = error.__cause__ or error.__context__
        described.cause = _described(cause, causes - 1) if cause and causes else None
        holders = (error, getattr(error, "response", None))
        given = (getattr(each, name, None) for each in holders for name in ("status_code", "status", "code"))
        described.status_code = next((int(each) for each in given if isinstance(each, int) and 400 <= each < 600), None)
        described.code = _plain(getattr(error, "code", None))
    return described
