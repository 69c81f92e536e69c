"""Stores that move, refuse or share in ways of their own."""

import errno
import json
import os
import subprocess
import sys
import threading
import time

import fsspec
import gcsfs
import paramiko
import pytest
import requests
import s3fs
from aiobotocore.client import AioBaseClient
from azure.core import exceptions as azure
from botocore.exceptions import ClientError
from gcsfs.retry import validate_response

import beam_tfio as tfio
from beam_tfio.datasets._file_set import FileSet
from tests.support.faulty import FaultyFileSystem, Hook
from tests.support.oracles import framed, numbered
from tests.support.running import cli, collect, pipeline
from tests.support.shards import write_set


def registered(**methods):
    """`odd://`, which differs from `faulty://` in these methods."""
    odd = type("Odd", (FaultyFileSystem,), {"protocol": "odd", **methods})
    fsspec.register_implementation("odd", odd, clobber=True)


def rename_if_free(self, source, target):
    if not os.path.exists(target):
        os.rename(source, target)


def rename_or_refuse(self, source, target):
    if os.path.exists(target):
        raise FileExistsError(target)
    os.rename(source, target)


def copy_if_free(self, source, target):
    if not os.path.exists(target):
        FaultyFileSystem.cp_file(self, source, target)


def write_both_ways(directory, record):
    write_set(f"odd://{directory}/set", [[record]] * 3)
    with tfio.RecordWriter(f"odd://{directory}/one") as writer:
        writer.write(record)


@pytest.mark.parametrize(
    "methods", [{"mv": rename_if_free}, {"mv": rename_or_refuse}, {"cp_file": copy_if_free}]
)
def test_a_move_that_leaves_a_taken_name_alone_still_gives_the_new_data(faulty, tmp_path, methods):
    registered(**methods)
    write_both_ways(tmp_path, b"old")
    write_both_ways(tmp_path, b"new")
    assert list(tfio.read_records(tmp_path)) == [b"new"] * 4
    assert len(faulty.names()) == 5


@pytest.mark.parametrize("method", ["mv", "cp_file"])
def test_a_move_that_never_happens_is_an_error_and_the_source_stays(faulty, tmp_path, method):
    def only_the_plan(self, source, target):
        if "commit" in target:
            os.rename(source, target)

    registered(**{method: only_the_plan})
    with pytest.raises(tfio.StorageError, match=r"reports success.*recover"):
        write_set(f"odd://{tmp_path}/set", [[b"new"]] * 2)
    assert cli("recover", tmp_path / "set").status == 0
    assert list(tfio.read_records(tmp_path)) == [b"new"] * 2


def test_calls_overlap_and_no_two_threads_are_in_one_instance(faulty, tmp_path, monkeypatch):
    busy, clashes, most = [], [], {"ls": 0, "info": 0, "cp_file": 0, "rm_file": 0, "_open": 0}
    lock = threading.Lock()

    def watched(name):
        def call(self, *arguments, **options):
            here = id(self), threading.get_ident()
            with lock:
                clashes.extend(o for o in busy if o[0] == here[0] and o != here)
                busy.append(here)
                most[name] = max(most[name], len(set(busy)))
            time.sleep(0.02)
            try:
                return getattr(FaultyFileSystem, name)(self, *arguments, **options)
            finally:
                busy.remove(here)

        return call

    registered(**{name: watched(name) for name in most})
    write_set(f"odd://{tmp_path}/set", [[record] for record in numbered(20)])
    assert most["_open"] == 1
    assert list(tfio.read_records(f"odd://{tmp_path}")) == numbered(20)
    assert min(most["cp_file"], most["rm_file"], most["_open"]) > 4
    assert not clashes


def test_a_store_whose_listing_and_look_up_disagree_on_the_time_is_read(faulty, tmp_path):
    registered(info=lambda self, path: FaultyFileSystem.info(self, path) | {"mtime": "today"})
    faulty.put("a", framed([b"a"]))
    assert list(tfio.read_records(f"odd://{tmp_path}/*")) == [b"a"]


def raised_by(call):
    try:
        call()
    except Exception as error:
        return error


def from_azure(status):
    error = azure.HttpResponseError("The service says no.")
    error.status_code = status
    return error


def from_requests(status):
    response = requests.Response()
    response.status_code = status
    return raised_by(response.raise_for_status)


def from_gcs(status):
    body = json.dumps({"error": {"code": status, "message": "Refused."}}).encode()
    return raised_by(lambda: validate_response(status, body, "b/bucket/o/name"))


def from_an_azure_upload(status):
    error = RuntimeError("Failed to upload block")
    error.__cause__ = from_azure(status)
    return error


LIBRARIES = [from_azure, from_an_azure_upload, from_gcs, from_requests]


def calls_until_it_gives_up(faulty, error):
    def fail(call, path):
        raise error

    Hook.before = staticmethod(fail)
    with pytest.raises(tfio.StorageError) as caught:
        tfio.read_records(faulty.url("*"))
    assert "\n" not in str(caught.value)
    return type(caught.value), [call for call, _ in Hook.calls].count("ls")


@pytest.mark.parametrize(
    "error",
    [
        *(library(status) for library in LIBRARIES for status in (401, 403)),
        paramiko.AuthenticationException(),
        paramiko.SSHException("No authentication methods available"),
    ],
    ids=repr,
)
def test_a_denial_is_reported_at_once(faulty, error):
    assert calls_until_it_gives_up(faulty, error) == (tfio.AccessDeniedError, 1)


@pytest.mark.parametrize(
    "error",
    [
        *(library(status) for library in LIBRARIES for status in (429, 503)),
        azure.ServiceRequestError("no route"),
        paramiko.SSHException("Error reading SSH protocol banner"),
        OSError(errno.EBUSY, "SlowDown"),
    ],
    ids=repr,
)
def test_throttling_and_outages_are_retried(faulty, error):
    assert calls_until_it_gives_up(faulty, error) == (tfio.StorageError, 5)


@pytest.mark.parametrize("name", ["s3", "gcs"])
def test_permission_to_get_but_not_to_list_reads_named_files(request, monkeypatch, name):
    store = request.getfixturevalue(name)
    urls = [store.put(file, framed([b"a"])) for file in ("set/a-00000-of-00001", "run[1]/b")]
    call_s3, call_gcs = AioBaseClient._make_api_call, gcsfs.core.GCSFileSystem._call

    async def s3_without_listing(self, method, *arguments, **options):
        if method.startswith("List"):
            raise ClientError({"Error": {"Code": "AccessDenied", "Message": "No."}}, method)
        return await call_s3(self, method, *arguments, **options)

    async def gcs_without_listing(self, method, path, *arguments, **options):
        if path.rstrip("/") == "b/{}/o":
            raise from_gcs(403)
        return await call_gcs(self, method, path, *arguments, **options)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", s3_without_listing)
    monkeypatch.setattr(gcsfs.core.GCSFileSystem, "_call", gcs_without_listing)
    assert list(tfio.read_records(urls, storage_options=store.options)) == [b"a", b"a"]
    with pytest.raises(tfio.AccessDeniedError):
        tfio.read_records(store.url("set/*"), storage_options=store.options)


def test_an_s3_server_without_conditional_writes_takes_a_commit(s3, monkeypatch):
    call_s3 = s3fs.S3FileSystem._call_s3

    async def refusing(self, method, *arguments, **options):
        if "IfNoneMatch" in options:
            raise s3fs.errors.ERROR_CODE_TO_EXCEPTION["NotImplemented"]("A header is not known.")
        return await call_s3(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", refusing)
    write_set(s3.url("data"), [[b"new"]], options=s3.options)
    assert list(tfio.read_records(s3.root, storage_options=s3.options)) == [b"new"]


def test_a_local_disk_without_hard_links_takes_a_commit(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    write_set(tmp_path / "data", [[b"new"]])
    assert list(tfio.read_records(tmp_path)) == [b"new"]


def test_a_table_that_grows_while_it_is_read_is_an_error(tmp_path, monkeypatch):
    table = tmp_path / "a.csv"
    table.write_text("id,tag\n1,whole\n")
    source = tfio.ReadFromTable(table, schema={"id": "int64", "tag": "string"})
    groups = FileSet.groups

    def grow(self, workers):
        with open(table, "a") as file:
            file.write("77,wh")
        return groups(self, workers)

    monkeypatch.setattr(FileSet, "groups", grow)
    with pytest.raises(tfio.StorageError, match="changed while it was being read"):
        collect(pipeline() | source)


_LEFT_OPEN = """
import json, sys
import beam_tfio
writer = beam_tfio.EventWriter(sys.argv[1], json.loads(sys.argv[2]))
writer.add_scalar("loss", 0.5, 1)
"""


def test_an_event_writer_left_open_at_exit_on_a_store_reached_by_name(s3):
    by_name = s3.options | {
        "endpoint_url": s3.options["endpoint_url"].replace("127.0.0.1", "localhost"),
        # Or a short test would never need to look the name up again.
        "config_kwargs": {"connector_args": {"use_dns_cache": False, "keepalive_timeout": 0}},
    }
    subprocess.run([sys.executable, "-c", _LEFT_OPEN, s3.root, json.dumps(by_name)], check=True)
    scalars = tfio.Summary(s3.root, storage_options=s3.options).scalars()
    assert list(scalars["value"]) == [0.5]
