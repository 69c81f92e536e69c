"""Creating, moving and removing single files. Paths are literal: fsspec's bulk calls expand globs."""

import contextlib
import os
import shutil
import uuid
from typing import Any

from beam_tfio.storage._location import Location
from beam_tfio.storage._retry import retrying, storage_error


class NewFile:
    """A file being written. Give it a temporary name: some filesystems publish on any close."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._stream = retrying("create", location, self._open)

    def write(self, data: bytes | memoryview) -> None:
        self._call(self._stream.write, data)

    def flush(self) -> None:
        self._call(self._stream.flush)

    def close(self) -> None:
        if self.location.is_local:
            # Without this a power cut can leave an empty file under the name that it moves to.
            self.flush()
            self._call(os.fsync, self._stream.fileno())
        self._call(self._stream.close)

    def abort(self) -> None:
        """Leaves nothing behind, as far as the filesystem still answers."""
        with contextlib.suppress(Exception):
            if _is_upload(self._stream):
                self._stream.closed = True  # Or garbage collection would finish the upload.
                self._stream.discard()
            else:
                self._stream.close()
        with contextlib.suppress(Exception):
            _remove(self.location)

    def _open(self) -> Any:
        location = self.location
        opener = open if location.is_local else location.filesystem.open
        try:
            return opener(location.path, "wb")
        except FileNotFoundError:
            _make_parent(location)
            return opener(location.path, "wb")

    def _call(self, method: Any, *arguments: Any) -> None:
        # Not retried: how much of a failed write arrived is unknown. The bundle runs again instead.
        try:
            method(*arguments)
        except Exception as error:
            raise storage_error("write", self.location, error) from None


def hidden_sibling(location: Location) -> Location:
    return location.parent.child(f".beam-tfio-{uuid.uuid4().hex}")


def write_whole(location: Location, content: bytes, *, via: Location | None = None) -> None:
    """Makes `location` hold `content`, or leaves it as it was."""
    file = NewFile(via or hidden_sibling(location))
    try:
        file.write(content)
        file.close()
        move(file.location, location)
    except BaseException:
        file.abort()
        raise


def move(source: Location, target: Location) -> None:
    """Replaces `target` in one step, as seen by its readers."""

    def attempt() -> bool:
        try:
            return _rename_or_copy(source, target)
        except FileNotFoundError:
            _make_parent(target)
            return _rename_or_copy(source, target)

    renamed = retrying("move a finished file to", target, attempt)
    if not renamed:
        remove(source)


def remove(location: Location) -> None:
    retrying("remove", location, lambda: _remove(location))


def remove_directory_if_empty(directory: Location) -> None:
    with contextlib.suppress(OSError, NotImplementedError):
        if directory.is_local:
            os.rmdir(directory.path)
        elif _has_directories(directory):
            directory.filesystem.rmdir(directory.path)


def _is_upload(stream: Any) -> bool:
    from fsspec.spec import AbstractBufferedFile

    return isinstance(stream, AbstractBufferedFile)


def _has_directories(location: Location) -> bool:
    # On an object store `makedirs` would create a misspelt bucket, and `rmdir` would remove one.
    return location.protocol not in ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss")


def _make_parent(location: Location) -> None:
    if location.is_local:
        os.makedirs(location.parent.path, exist_ok=True)
    elif _has_directories(location):
        location.filesystem.makedirs(location.parent.path, exist_ok=True)


def _remove(location: Location) -> None:
    with contextlib.suppress(FileNotFoundError):
        if location.is_local:
            os.remove(location.path)
        else:
            location.filesystem.rm_file(location.path)


def _rename_or_copy(source: Location, target: Location) -> bool:
    """Says whether it renamed; after a copy the source is still there."""
    if source.is_local:
        os.replace(source.path, target.path)
        return True
    from fsspec import AbstractFileSystem

    filesystem = source.filesystem
    # A filesystem with its own `mv` renames in place. The inherited one is a globbing copy.
    if not filesystem.async_impl and type(filesystem).mv is not AbstractFileSystem.mv:
        filesystem.mv(source.path, target.path)
        return True
    try:
        filesystem.cp_file(source.path, target.path)
    except NotImplementedError:
        _copy_through_here(source, target)
    return False


def _copy_through_here(source: Location, target: Location) -> None:
    with source.filesystem.open(source.path, "rb") as original:
        copy = NewFile(target)
        try:
            shutil.copyfileobj(original, copy)
            copy.close()
        except BaseException:
            copy.abort()
            raise
