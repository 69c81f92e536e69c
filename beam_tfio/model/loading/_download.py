"""A local path for a model, because TensorFlow is never handed a URL."""

import contextlib
import os
import re
import shutil
import tempfile
import time
from pathlib import Path

import filelock

from beam_tfio._errors import ModelError, StorageError
from beam_tfio._threads import map_concurrently
from beam_tfio.model.loading._locate import ModelFiles, ModelKind
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._reading import read_chunks

CACHE_VARIABLE = "BEAM_TFIO_MODEL_CACHE"
# Spills and logs need room too.
_SPARE_BYTES = 2 << 30
# A copy that was used this recently is never evicted, because a process may still be loading it.
# No load takes longer than this, and a loaded model no longer needs its files.
_IN_USE_SECONDS = 1800


def local_path(model: ModelFiles) -> str:
    """The model's path on local disk.

    A remote model is downloaded once for each machine. It goes to a temporary directory that is
    renamed when the download is complete, so no process sees a partial copy.
    """
    # TensorFlow's checkpoint reader takes its path as a glob.
    if model.location.is_local and not re.search(r"[*?\[\]]", model.location.path):
        return model.location.path
    directory = cache_directory() / model.fingerprint
    if not _is_whole(model, directory):
        try:
            with filelock.FileLock(f"{directory}.lock"):
                # Another process may have downloaded it while this one waited for the lock.
                if not _is_whole(model, directory):
                    _make_room(model, directory.parent)
                    _copy(model, directory)
        except StorageError:
            raise
        except OSError as error:
            raise ModelError(
                f"Cannot copy {model.location} to {directory.parent} ({error.strerror}). Free some "
                f"space there, or set {CACHE_VARIABLE} to another directory."
            ) from None
    with contextlib.suppress(OSError):  # The cache may be read-only.
        os.utime(directory)
    return str(directory / model.location.name if model.kind is ModelKind.KERAS_FILE else directory)


def cache_directory() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        os.makedirs(chosen, exist_ok=True)
        return Path(chosen)
    user = os.getuid() if hasattr(os, "getuid") else 0
    directory = Path(tempfile.gettempdir(), f"beam-tfio-models-{user}")
    directory.mkdir(mode=0o700, exist_ok=True)
    # A model is a program, so nobody else may be able to put one here.
    if hasattr(os, "getuid") and directory.lstat().st_uid != user:
        raise ModelError(f"{directory} belongs to another user. Set {CACHE_VARIABLE} to your own.")
    return directory


def _is_whole(model: ModelFiles, directory: Path) -> bool:
    # Programs that clean temporary directories may have deleted some of the files.
    return all((directory / name).is_file() for name in model.files)


def _make_room(model: ModelFiles, cache: Path) -> None:
    """Removes the models that were used longest ago, while the disk is short of space."""
    needed = sum(file.size or 0 for file in model.files.values())
    # The user may keep other things in this directory. Only our copies have a lock file.
    copies = [
        lock.with_suffix("") for lock in cache.glob("*.lock") if lock.stem != model.fingerprint
    ]
    last_used = {}
    for copy in copies:
        with contextlib.suppress(FileNotFoundError):
            last_used[copy] = copy.stat().st_mtime
    for copy in sorted(last_used, key=last_used.__getitem__):
        is_recent = time.time() - last_used[copy] < _IN_USE_SECONDS
        if is_recent or shutil.disk_usage(cache).free >= needed + _SPARE_BYTES:
            break
        with contextlib.suppress(filelock.Timeout), filelock.FileLock(f"{copy}.lock", timeout=0):
            shutil.rmtree(copy, ignore_errors=True)
    if (free := shutil.disk_usage(cache).free) < needed:
        raise ModelError(
            f"{model.location} has {needed >> 20:,} MiB, and {cache} has room for {free >> 20:,}. Give "
            f"the worker a larger disk, or set {CACHE_VARIABLE} to another directory."
        )


def _copy(model: ModelFiles, directory: Path) -> None:
    partial = Path(f"{directory}.partial")
    try:
        for leftover in (partial, directory):
            shutil.rmtree(leftover, ignore_errors=True)
        map_concurrently(lambda item: _fetch(item[1], partial, item[0]), model.files.items())
        partial.rename(directory)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _fetch(file: Entry, directory: Path, name: str) -> None:
    if ".." in name.split("/"):
        raise ModelError(
            f"The model's file {file.location} would land outside it. Remove that file."
        )
    target = directory / name
    target.parent.mkdir(parents=True, exist_ok=True)
    with open(target, "wb") as copy:
        copy.writelines(read_chunks(file))
