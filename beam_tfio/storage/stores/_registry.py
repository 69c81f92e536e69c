"""Which `Store` class handles each filesystem, and which extra installs the filesystem."""

from beam_tfio.storage.stores._file_stores import LocalDisk, Sftp, WebHdfs
from beam_tfio.storage.stores._object_stores import S3, Azure, Gcs
from beam_tfio.storage.stores._store import Store

LOCAL_DISK = LocalDisk()
EXTRAS = {
    **dict.fromkeys(["s3", "s3a"], ("s3fs", "s3")),
    **dict.fromkeys(["gs", "gcs"], ("gcsfs", "gcp")),
    **dict.fromkeys(["az", "abfs", "abfss"], ("adlfs", "azure")),
    **dict.fromkeys(["sftp", "ssh"], ("paramiko", "sftp")),
    **dict.fromkeys(["http", "https"], ("aiohttp", "http")),
}
"""The package and the extra that each protocol needs."""

BUCKET_PROTOCOLS = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss")
# A second client would hold a second index of the archive, or a second cache.
_ONE_CLIENT_PROTOCOLS = ("zip", "memory", *BUCKET_PROTOCOLS, "http", "https")
_BY_MODULE: dict[str, type[Store]] = {
    "s3fs": S3,
    "gcsfs": Gcs,
    "adlfs": Azure,
    "fsspec.implementations.sftp": Sftp,
    "fsspec.implementations.webhdfs": WebHdfs,
}


def store_for(filesystem_class: type, protocol: str) -> Store:
    """Returns the store for a filesystem class.

    The protocol alone is not enough: the URL may wrap it in a cache, or another class may be
    registered under its name.
    """
    for module, known in _BY_MODULE.items():
        if f"{filesystem_class.__module__}.".startswith(f"{module}."):
            store = known()
            break
    else:
        store = Store()
        store.has_directories = protocol not in BUCKET_PROTOCOLS
    is_async = getattr(filesystem_class, "async_impl", False)
    store.shares_client = is_async or protocol in _ONE_CLIENT_PROTOCOLS
    return store
