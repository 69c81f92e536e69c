"""Loading the function that `--map` names.

Remote workers can import an installed module, but they do not have a file from the user's own
directory. For such a file, `load_function` returns a small class that carries the source text. A
worker instantiates the class, which runs the source and returns the real function.
"""

import importlib
import inspect
import linecache
import os
import sys
import types
from pathlib import Path
from typing import Any, NamedTuple

from beam_tfio._errors import OptionError
from beam_tfio._user_output import showing_output


def load_function(reference: str) -> Any:
    """Takes `module:name` or `file.py:name`. The module may lie in the current directory."""
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise OptionError(f"--map takes module:function or file.py:function, got {reference!r}.")
    is_file = where.endswith(".py")
    directory = Path(where).resolve().parent if is_file else Path.cwd()
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
        # Local worker processes inherit this, and so can import the module's neighbours.
        paths = [os.environ.get("PYTHONPATH"), str(directory)]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    try:
        with showing_output():
            module = importlib.import_module(Path(where).stem if is_file else where)
        function = getattr(module, name)
    except Exception as error:
        raise OptionError(f"Cannot load {reference} ({type(error).__name__}: {error}).") from None
    if Path(getattr(module, "__file__", None) or "/").resolve().parent != directory:
        if is_file:
            raise OptionError(f"Cannot load {where}: another module has its name. Rename the file.")
        return function
    source = _Source(module.__name__, str(module.__file__), inspect.getsource(module))

    # MapBatches instantiates a class in each worker. With `build` as the class's `__new__`, that
    # returns the user's function, or an instance of the user's class.
    def build(_: type) -> Any:
        found = getattr(source.module(), name)
        return found() if inspect.isclass(found) else found

    return type(name, (), {"__new__": build}) if callable(function) else function


class _Source(NamedTuple):
    """A module's source text, which is sent with the pipeline because remote workers lack it."""

    name: str
    path: str
    text: str

    def identity(self) -> object:
        return self.text, self.module()

    def module(self) -> types.ModuleType:
        module = sys.modules.get(self.name)
        if module is None or module.__file__ != self.path:
            module = sys.modules[self.name] = types.ModuleType(self.name)
            module.__file__ = self.path
            # For the lines of a traceback.
            linecache.cache[self.path] = len(self.text), None, self.text.splitlines(True), self.path
            exec(compile(self.text, self.path, "exec"), vars(module))
        return module
