"""The user's own functions: finding them by name, and calling them so that errors are theirs."""

import inspect
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from replay.core.errors import ReplayError, choices_hint
from replay.core.text import shortened

UserFunction = str | Callable[..., Any]  # a function, or its name as MODULE:NAME


class PolicyError(Exception):
    """The user's function raised an exception, or returned something of no use."""


class Loaded(NamedTuple):
    call: Callable[..., Any]
    reset: Callable[..., Any] | None

    def start(self, episode: Any) -> None:
        """Call `reset`, with the episode if it takes an argument."""
        if self.reset is not None:
            parameters = inspect.signature(self.reset).parameters.values()
            needed = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
            self.reset(*[episode][: len(needed)])


@contextmanager
def errors_of(whose: str) -> Iterator[None]:
    """Turn any exception into a `PolicyError` that names the line which raised it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not Path(f.filename).is_relative_to(Path(__file__).parents[1])]
        own = [frame for frame in own if "site-packages" not in frame.filename] or own
        where = f", at line {own[-1].lineno} of {own[-1].filename}" if own else ""
        what = shortened(" ".join(traceback.format_exception_only(error)[-1].split()))
        raise PolicyError(f"{whose} raised {what}{where}.") from error


def load(function: UserFunction) -> Loaded:
    if isinstance(function, str):
        return _by_name(function, Path.cwd())
    if not callable(function):
        raise ReplayError(f"A function or MODULE:NAME is needed, not {type(function).__name__}.")
    return Loaded(function, getattr(function, "reset", None))


@cache
def _by_name(name: str, folder: Path) -> Loaded:
    """Import it once in each process. A class is called without arguments, to make the policy."""
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise ReplayError(f"'{name}' is not of the form MODULE:NAME, such as my_policy:act.")
    is_file = source.endswith(".py")
    if is_file and not (folder / source).is_file():
        raise ReplayError(f"{source} does not exist.")
    if (home := str(folder / Path(source).parent if is_file else folder)) not in sys.path:
        sys.path.insert(0, home)
    try:
        with errors_of(f"Loading {name}"):
            module = _import_file(folder / source) if is_file else import_module(source)
            found = None
            with suppress(AttributeError):
                found = attrgetter(attribute)(module)
            found = found() if inspect.isclass(found) else found
    except PolicyError as error:
        raise ReplayError(str(error)) from error
    if not callable(found):
        functions = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
        hint = choices_hint(attribute, functions) if functions else ""
        raise ReplayError(f"{source} has no function '{attribute}'. {hint}".strip())
    beside = getattr(module, "reset", None) if inspect.isfunction(found) else None
    return Loaded(found, getattr(found, "reset", beside))


@cache
def _import_file(file: Path) -> ModuleType:
    """Import it under a name of its own, since two runs' files are often both `policy.py`."""
    name = f"user_file_{zlib.crc32(bytes(file)):08x}"
    spec = spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def name_of(function: UserFunction) -> str:
    if isinstance(function, str):
        return function
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def source_of(function: UserFunction) -> tuple[str, bytes]:
    """Return a function's name and the text of its file, by which a resumed run knows it."""
    name = name_of(function)
    source = name.rpartition(":")[0]
    file = source if source.endswith(".py") else getattr(sys.modules.get(source), "__file__", None)
    return name, Path(file).read_bytes() if file else b""
