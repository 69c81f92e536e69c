"""Local disk, SFTP and WebHDFS: stores with directories, where a move is a rename."""

import contextlib
import errno
import functools
import os
import shutil
import sys
from collections.abc import Callable
from typing import IO

from beam_tfio.storage.stores._store import Client, Store

_CANNOT_RENAME = (errno.ENOSYS, errno.ENOTSUP, errno.EXDEV)


class LocalDisk(Store):
    """Local files. It has no client, so that work on them never waits for fsspec's import."""

    shares_client = True
    moves_are_certain = True

    def open(self, client: Client, path: str, mode: str, **options: object) -> IO[bytes]:
        return open(path, mode)

    def make_durable(self, stream: IO[bytes]) -> None:
        # Without this a power cut can leave an empty file under the name that it moves to.
        stream.flush()
        os.fsync(stream.fileno())

    def early_sync(self, stream: IO[bytes]) -> Callable[[], None] | None:
        descriptor = stream.fileno()
        if not _is_on_a_linux_disk(descriptor):
            return None
        return functools.partial(_sync_and_free, descriptor)

    def sync_directory(self, path: str) -> None:
        with contextlib.suppress(OSError):  # Windows and some mounts cannot.
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def create(self, client: Client, path: str, content: bytes, scratch: str) -> bool:
        # A hard link gives the file its name and its content at once. O_EXCL would show it empty.
        try:
            with open(scratch, "wb") as file:
                file.write(content)
                self.make_durable(file)
            try:
                os.link(scratch, path)
            except OSError as error:
                if isinstance(error, FileExistsError):
                    raise
                return False  # FAT and many network mounts have no hard links.
            return True
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(scratch)

    def rename_or_copy(self, client: Client, source: str, target: str) -> bool:
        try:
            os.replace(source, target)
        except OSError as error:
            if error.errno not in _CANNOT_RENAME:
                raise
            # Some mounted buckets have no rename. The source stays until the copy is whole.
            with open(source, "rb") as original, open(target, "wb") as copy:
                shutil.copyfileobj(original, copy)
                self.make_durable(copy)
            return False
        return True

    def abort(self, stream: IO[bytes]) -> None:
        stream.close()

    def remove(self, client: Client, path: str) -> None:
        os.remove(path)

    def make_directory(self, client: Client, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def remove_directory(self, client: Client, path: str) -> None:
        os.rmdir(path)


def _is_on_a_linux_disk(descriptor: int) -> bool:
    """A mounted bucket has no block device, and may upload the whole file again at each sync."""
    return sys.platform == "linux" and os.major(os.fstat(descriptor).st_dev) != 0


def _sync_and_free(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "linux":
        # The next writes then reuse these pages, and do not crowd the input out of memory.
        with contextlib.suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


class _FileServer(Store):
    """A server whose URLs fsspec parses as web addresses, in which `?` and `#` would end a name."""

    def url_to_connect(self, url: str) -> str:
        return url.removesuffix(self.path(None, url)) + "/"

    def path(self, filesystem: Client, url: str) -> str:
        return "/" + url.partition("://")[2].partition("/")[2]


class Sftp(_FileServer):
    """SFTP through paramiko, whose client deadlocks when two threads use it."""

    connections = 8
    logins = 4  # By default sshd starts to turn logins away when 10 are under way.
    moves_are_certain = True  # fsspec uses OpenSSH's POSIX rename.

    def remove(self, client: Client, path: str) -> None:
        client.ftp.remove(path)  # fsspec would first ask whether it is a directory.

    def disconnect(self, client: Client) -> None:
        client.client.close()


class WebHdfs(_FileServer):
    fetches_ranges = True

    def fetch(self, client: Client, path: str, start: int, stop: int, version: str | None) -> bytes:
        # fsspec's file would take a DataNode's error page for the content.
        answer = client._call("OPEN", path=path, offset=start, length=stop - start, redirect=False)
        if datanode := answer.headers.get("Location"):
            answer = client.session.get(client._apply_proxy(datanode))
            answer.raise_for_status()
        return bytes(answer.content)

    def rename_or_copy(self, client: Client, source: str, target: str) -> bool:
        # Onto a name that is taken, a plain RENAME does nothing and answers `false`, which fsspec
        # ignores. A gateway may not know this option, so the move is checked all the same.
        client._call("RENAME", "put", source, destination=target, renameoptions="OVERWRITE")
        return True

    def remove_directory(self, client: Client, path: str) -> None:
        client.rm(path, recursive=False)
