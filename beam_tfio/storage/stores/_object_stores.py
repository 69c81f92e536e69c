"""S3, Google Cloud Storage and Azure Blob Storage."""

import asyncio
import base64
import errno
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import google_crc32c

from beam_tfio._threads import CONCURRENT_REQUESTS
from beam_tfio.storage.stores._store import Client, Store

_COPY_POLL_SECONDS = (0.05, 2.0)


class ObjectStore(Store):
    """A store whose move is a copy inside it, which replaces the target in one step."""

    has_directories = False
    moves_are_certain = True
    has_whole_files = True
    fetches_ranges = True

    def create(self, client: Client, path: str, content: bytes, scratch: str) -> bool:
        client.pipe_file(path, content, mode="create")
        return True


class S3(ObjectStore):
    def with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        # botocore's pool has 10 connections, and further requests would queue.
        config = {"max_pool_connections": CONCURRENT_REQUESTS}
        return options | {"config_kwargs": config | (options.get("config_kwargs") or {})}

    def checksum_in(self, version: str | None) -> str | None:
        return version

    def fetch(self, client: Client, path: str, start: int, stop: int, version: str | None) -> bytes:
        # s3fs pins an ETag only in a file object, which costs a request to open.
        bucket, key, version_id = client.split_path(path)
        request = {"Bucket": bucket, "Key": key, "Range": f"bytes={start}-{stop - 1}"}
        request |= {"VersionId": version_id} if version_id else {}
        request |= {"IfMatch": version} if version else {}

        async def get() -> Any:
            body = (await client._call_s3("get_object", **request, **client.req_kw))["Body"]
            try:
                return await body.read()
            finally:
                body.close()

        return bytes(_run(client, get))

    def vouches_for(self, content: bytes, version: str | None) -> bool:
        return True

    def create(self, client: Client, path: str, content: bytes, scratch: str) -> bool:
        try:
            return super().create(client, path, content, scratch)
        except OSError as error:
            if error.errno == errno.ENOSYS:
                return False  # A server that speaks S3 without conditional writes.
            if error.errno == errno.EINVAL and client.exists(path):
                raise FileExistsError(path) from None  # A 412 that does not name its condition.
            raise


class Gcs(ObjectStore):
    def version(self, info: Mapping[str, Any]) -> str | None:
        generation = info.get("generation")
        return f"{generation}:{info.get('crc32c')}" if generation else None

    def checksum_in(self, version: str | None) -> str | None:
        return (version or "").partition(":")[2].removesuffix("None") or None

    def fetch(self, client: Client, path: str, start: int, stop: int, version: str | None) -> bytes:
        generation = version and version.partition(":")[0]
        content: bytes = client.cat_file(path, start=start, end=stop, generation=generation)
        return content

    def vouches_for(self, content: bytes, version: str | None) -> bool:
        # Older gcsfs and some servers ignore the requested generation. So we trust the content only
        # if it has the listed checksum, which is the checksum of the whole object.
        checksum = base64.b64encode(google_crc32c.value(content).to_bytes(4)).decode()
        return self.checksum_in(version) == checksum


class Azure(ObjectStore):
    """Uses the Azure SDK directly, as adlfs neither pins reads to an ETag nor waits for copies."""

    def version(self, info: Mapping[str, Any]) -> str | None:
        # The ETag is quoted in a look-up and unquoted in a listing, so we always add the quotes.
        return '"' + etag.strip('"') + '"' if (etag := info.get("etag")) else None

    def fetch(self, client: Client, path: str, start: int, stop: int, version: str | None) -> bytes:
        async def get() -> Any:
            pin = {"if_match": version} if version else {}
            async with _blob(client, path) as blob:
                download = await blob.download_blob(start, stop - start, decompress=False, **pin)
                return await download.readall()

        return bytes(_run(client, get))

    def vouches_for(self, content: bytes, version: str | None) -> bool:
        return True

    def rename_or_copy(self, client: Client, source: str, target: str) -> bool:
        async def copy() -> None:
            async with _blob(client, source) as original, _blob(client, target) as blob:
                status = (await blob.start_copy_from_url(original.url))["copy_status"]
                pause, longest = _COPY_POLL_SECONDS
                while status == "pending":
                    await asyncio.sleep(pause)
                    pause = min(2 * pause, longest)
                    status = (await blob.get_blob_properties()).copy.status
            if status != "success":
                raise OSError(f"the copy ended as {status!r}")

        _run(client, copy)
        return False


def _blob(client: Client, path: str) -> Any:
    container, name, _ = client.split_path(path)
    return client.service_client.get_blob_client(container, name)


def _run(client: Client, coroutine_function: Callable[[], Awaitable[Any]]) -> Any:
    from fsspec.asyn import sync

    return sync(client.loop, coroutine_function)
