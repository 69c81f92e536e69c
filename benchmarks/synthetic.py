"""An object store that makes up its input files, keeps only the sizes of shards, and counts every call.

`synthetic://in/FOLDER/N` are the input's files. Anything else is kept in `Bucket.folders`.
"""

import collections
import io
import uuid
from typing import ClassVar

import fsspec
from fsspec.spec import AbstractFileSystem

import beam_tfio
from beam_tfio.records._framing import frame
from beam_tfio.storage.stores import _registry
from beam_tfio.storage.stores._object_stores import ObjectStore

FOLDER_FILES = 1000
# A real store answers a listing with so many names for each request.
PAGE_NAMES = 1000
_FEATURES = {
    "x": {"float_list": {"value": [1.0]}},
    "day": {"int64_list": {"value": [1]}},
    "text": {"bytes_list": {"value": [b"a" * 1000]}},
}
RECORD = bytes(
    frame([beam_tfio.Example(features={"feature": _FEATURES}).SerializeToString()]).contents()
)


class Bucket(AbstractFileSystem):
    protocol = "synthetic"
    files = 0
    file_bytes = 0
    folders: ClassVar = collections.defaultdict(dict)
    """By folder and name: a size, a version, and the content if it is metadata."""
    requests: ClassVar = collections.Counter()
    bytes_read = 0

    @classmethod
    def install(cls, files, file_bytes):
        cls.files = files
        cls.file_bytes = file_bytes - file_bytes % len(RECORD)
        fsspec.register_implementation(cls.protocol, cls, clobber=True)
        _registry._BY_MODULE[__name__] = _LikeGcs

    @classmethod
    def add(cls, path, size, content=None):
        folder, _, name = path.rpartition("/")
        cls.folders[folder][name] = size, uuid.uuid4().hex, content

    def ls(self, path, detail=True, **options):
        path = path.rstrip("/")
        if path == "in":
            count = -(-self.files // FOLDER_FILES)
            found = [_folder(f"in/{index:04}") for index in range(count)]
        elif path.startswith("in/"):
            first = int(path[3:]) * FOLDER_FILES
            numbers = range(first, min(first + FOLDER_FILES, self.files))
            found = [self._described(f"{path}/part-{number:07}.tfrecord") for number in numbers]
        else:
            found = [self._described(f"{path}/{name}") for name in list(self.folders.get(path, ()))]
            found += map(_folder, self._folders_in(path))
        self.requests["list"] += 1 + len(found) // PAGE_NAMES
        return found

    def info(self, path, **options):
        self.requests["look up"] += 1
        path = path.rstrip("/")
        if self.folders.get(path) or (path.startswith("in") and path.count("/") < 2):
            return _folder(path)
        return self._described(path)

    def cat_file(self, path, start=None, end=None, **options):
        self.requests["read"] += 1
        size, _, content = self._stored(path)
        start = start or 0
        end = min(size if end is None else end, size)
        Bucket.bytes_read += end - start
        if path.startswith("in/"):
            offset = start % len(RECORD)
            return (RECORD * (2 + (end - start) // len(RECORD)))[offset : offset + end - start]
        return content[start:end]

    def pipe_file(self, path, value, mode="overwrite", **options):
        self.requests["write"] += 1
        folder, _, name = path.rpartition("/")
        if mode == "create" and name in self.folders[folder]:
            raise FileExistsError(path)
        self.add(path, len(value), bytes(value))

    def cp_file(self, path1, path2, **options):
        self.requests["copy"] += 1
        size, _, content = self._stored(path1)
        self.add(path2, size, content)

    def rm_file(self, path):
        self.requests["delete"] += 1
        folder, _, name = path.rpartition("/")
        self.folders[folder].pop(name, None)

    def _open(self, path, mode="rb", **options):
        return _Upload(self, path) if mode == "wb" else io.BytesIO(self.cat_file(path))

    def _folders_in(self, path):
        below = (name for name, files in list(self.folders.items()) if files)
        below = [name.removeprefix(f"{path}/") for name in below if name.startswith(f"{path}/")]
        return {f"{path}/{name.partition('/')[0]}" for name in below}

    def _stored(self, path):
        if path.startswith("in/") and path.endswith(".tfrecord"):
            return self.file_bytes, f"1700000000000000:{path[-16:-9]}", None
        folder, _, name = path.rpartition("/")
        if (found := self.folders.get(folder, {}).get(name)) is None:
            raise FileNotFoundError(path)
        return found

    def _described(self, path):
        size, version, _ = self._stored(path)
        return {"name": path, "type": "file", "size": size, "ETag": version}


def _folder(path):
    return {"name": path, "type": "directory", "size": 0}


class _Upload(io.BytesIO):
    def __init__(self, bucket, path):
        super().__init__()
        self._bucket = bucket
        self._path = path

    def close(self):
        if not self.closed:
            self._bucket.pipe_file(self._path, self.getvalue())
        super().close()


class _LikeGcs(ObjectStore):
    def checksum_in(self, version):
        return version
