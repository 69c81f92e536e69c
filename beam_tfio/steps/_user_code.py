"""Telling the user's own code from installed libraries, and finding what it imports."""

import contextlib
import dis
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType
from typing import Any

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def top_of(module: str) -> str:
    return module.partition(".")[0]


def is_installed(namespace: Mapping[str, Any]) -> bool:
    """Whether the module with these globals is Python's, ours, or any other installed package's."""
    top = top_of(str(namespace.get("__name__")))
    path = Path(namespace.get("__file__") or "")
    return (
        top in ("beam_tfio", *sys.builtin_module_names)
        or path.is_relative_to(_STANDARD_LIBRARY)
        or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    )


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that it uses."""
    return {name for part in _parts(code) for name in part.co_names}


def imports_in(code: CodeType, package: str | None = None) -> set[str]:
    """The top-level modules that the code imports.

    A name that cannot be found is taken to be a relative import within `package`, if one is given.
    """
    instructions = (one for part in _parts(code) for one in dis.get_instructions(part))
    tops = {top_of(one.argval) for one in instructions if one.opname == "IMPORT_NAME"}
    return {top_of(package) if package and not _is_found(top) else top for top in tops}


def sources_of(tops: Iterable[str]) -> dict[str, list[bytes]]:
    """Reads the source files of these top-level modules and of their imports, without running any.

    An installed module maps to an empty list, and its imports are not followed.
    """
    sources: dict[str, list[bytes]] = {}
    waiting = set(tops)
    while waiting := waiting - sources.keys():
        top = waiting.pop()
        sources[top] = [path.read_bytes() for path in _files_of(top)]
        for source in sources[top]:
            with contextlib.suppress(SyntaxError, ValueError):  # Nothing can import that file.
                waiting |= imports_in(compile(source, top, "exec"))
    return sources


def _parts(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _parts(constant)


def _is_found(top: str) -> bool:
    return bool(top) and (top in sys.modules or importlib.util.find_spec(top) is not None)


def _files_of(top: str) -> list[Path]:
    try:
        spec = importlib.util.find_spec(top) if top else None
    except ValueError:  # It is a script, or was made in memory.
        spec = None
    if spec is None:
        return []
    if spec.submodule_search_locations:
        places = list(spec.submodule_search_locations)
    elif spec.has_location:
        places = [str(spec.origin)]
    else:
        return []
    own = [Path(p) for p in places if not is_installed({"__name__": top, "__file__": p})]
    files: list[Path] = []
    for path in own:
        if path.is_file():
            files.append(path)
        else:
            files += sorted(path.rglob("*.py"))
    return files
