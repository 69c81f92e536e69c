"""A third-party filesystem, `faulty://`, over local disk. It behaves like an object store: uploads
appear on close, a move is a copy and a delete, and a hook can fail any call."""

import io
import os
import shutil
import threading
import uuid

import fsspec
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem


class Hook:
    """`before` and `after` get the call's name and path. Failing `after` loses only the answer."""

    before = after = staticmethod(lambda call, path: None)
    calls = []  # noqa: RUF012
    lock = threading.Lock()

    @classmethod
    def reset(cls):
        cls.before = cls.after = staticmethod(lambda call, path: None)
        cls.calls = []


def _hooked(call, path, action):
    with Hook.lock:
        Hook.calls.append((call, path))
        Hook.before(call, path)
        result = action()
        Hook.after(call, path)
        return result


def _describe(path):
    status = os.stat(path)
    kind = "directory" if os.path.isdir(path) else "file"
    return {"name": path, "size": status.st_size, "type": kind, "mtime": status.st_mtime_ns}


def _publish(source, path):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    staged = os.path.join(os.path.dirname(path), f".staged-{uuid.uuid4().hex}")
    with open(staged, "wb") as file:
        shutil.copyfileobj(source, file)
    os.replace(staged, path)


class FaultyFileSystem(AbstractFileSystem):
    protocol = "faulty"
    root_marker = "/"

    def ls(self, path, detail=True, **kwargs):
        path = self._strip_protocol(path)
        entries = _hooked(
            "ls", path, lambda: [_describe(f"{path}/{name}") for name in os.listdir(path)]
        )
        return entries if detail else [entry["name"] for entry in entries]

    def info(self, path, **kwargs):
        path = self._strip_protocol(path)
        return _hooked("info", path, lambda: _describe(path))

    def cp_file(self, path1, path2, **kwargs):
        def copy():
            with open(path1, "rb") as source:
                _publish(source, path2)

        _hooked("copy", path2, copy)

    def rm_file(self, path):
        _hooked("remove", path, lambda: os.remove(path))

    def rmdir(self, path):
        os.rmdir(path)

    def _open(self, path, mode="rb", block_size=None, **kwargs):
        return _hooked("open", path, lambda: None) or FaultyFile(self, path, mode, block_size)


class FaultyFile(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        def fetch():
            with open(self.path, "rb") as file:
                file.seek(start)
                data = file.read(end - start)
            Hook.calls.append(("fetched", len(data)))
            return data

        return _hooked("read", self.path, fetch)

    def _initiate_upload(self):
        self._parts = []

    def _upload_chunk(self, final=False):
        self._parts.append(self.buffer.getvalue())
        if final:
            _hooked(
                "upload", self.path, lambda: _publish(io.BytesIO(b"".join(self._parts)), self.path)
            )
        return True


fsspec.register_implementation("faulty", FaultyFileSystem, clobber=True)
