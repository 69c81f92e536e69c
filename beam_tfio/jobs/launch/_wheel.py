"""Packing the installed package back into a wheel, with no source tree and no build tool."""

import base64
import hashlib
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from beam_tfio._errors import OptionError

DISTRIBUTION = "beam-tfio"
_PACKAGE = Path(__file__).parents[2]
_WORKER_PLATFORM = {"platform_machine": "x86_64", "sys_platform": "linux"}


def requirements(extras: Iterable[str]) -> list[str]:
    """Returns the workers' requirements, pinned to the versions that are installed here.

    Objects reach the workers pickled, so both sides need the same versions.
    """
    installed = metadata.distribution(DISTRIBUTION)
    offered = installed.metadata.get_all("Provides-Extra") or []
    if unknown := sorted(set(extras) - set(offered)):
        raise OptionError(
            f"{DISTRIBUTION} has no extra {', '.join(unknown)}. It has: {', '.join(offered)}."
        )
    return sorted(set(_needed(installed.requires or [], {"", *extras})))


def write_wheel(directory: Path, requires: Iterable[str]) -> Path:
    """Packs the installed package. Workers install no extras, so `requires` must cover them."""
    installed = metadata.distribution(DISTRIBUTION)
    stem = f"beam_tfio-{installed.version}"
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes()
        for path in sorted(_PACKAGE.rglob("*"))
        if path.suffix in (".py", ".pyi", ".typed")
    }
    descriptions = {
        "METADATA": [
            "Metadata-Version: 2.1",
            f"Name: {DISTRIBUTION}",
            f"Version: {installed.version}",
            *(f"Requires-Dist: {requirement}" for requirement in requires),
        ],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
    }
    for name, lines in descriptions.items():
        files[f"{stem}.dist-info/{name}"] = "".join(f"{line}\n" for line in lines).encode()
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join([*map(_record_line, files.items()), f"{record},,\n"]).encode()
    path = directory / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return path


def _needed(declared: list[str], extras: set[str]) -> Iterator[str]:
    for requirement in map(Requirement, declared):
        marker = requirement.marker
        if marker and not any(marker.evaluate(_WORKER_PLATFORM | {"extra": e}) for e in extras):
            continue
        if requirement.name == DISTRIBUTION:
            yield from _needed(declared, requirement.extras)
            continue
        try:
            versions = f"=={Version(metadata.version(requirement.name)).public}"
        except metadata.PackageNotFoundError:
            versions = str(requirement.specifier)
        its_extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        yield requirement.name + its_extras + versions


def _record_line(file: tuple[str, bytes]) -> str:
    name, content = file
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"
