"""The requests that commands make of S3, and their time when each request is slow."""

import contextlib
import itertools
import logging
import os
import threading
import time
from collections import Counter

import fsspec
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from benchmarks import scale

DELAY = 0.05
FILES = 400
ROWS_PER_FILE = 500


class Counted:
    """A WSGI application that counts another's requests, and holds each one back."""

    def __init__(self, application):
        self.application = application
        self.delay = 0
        self.requests = []

    def __call__(self, environment, respond):
        kind = environment["REQUEST_METHOD"]
        if "HTTP_X_AMZ_COPY_SOURCE" in environment:
            kind = "COPY"
        elif "list-type" in environment["QUERY_STRING"]:
            kind = "LIST"
        self.requests.append(kind)
        time.sleep(self.delay)
        return self.application(environment, respond)


@contextlib.contextmanager
def s3_server():
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    counted = Counted(DomainDispatcherApplication(create_backend_app))
    server = make_server("127.0.0.1", 0, counted, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield (
            counted,
            {"endpoint_url": f"http://127.0.0.1:{server.port}", "key": "dummy", "secret": "dummy"},
        )
    finally:
        server.shutdown()


def survey(setting):
    files = setting.rows(FILES)
    forms = {
        "records": scale.record_form(setting),
        "csv": scale.csv_form(setting),
        "events": scale.event_form(setting),
    }
    local = setting.empty_directory()
    convert = ["convert", "--overwrite", "--input"]
    jobs = {
        "read shards": [*convert, "s3://bench/records", "--output", local / "a"],
        "write shards": [
            *convert,
            f"{local}/a-*",
            "--output",
            "s3://bench/{}/b",
            f"--num-shards={files}",
        ],
        "read CSV files": [*convert, "s3://bench/csv", "--output", local / "c"],
        "read event runs": [
            "events",
            "export",
            "s3://bench/events",
            "--overwrite",
            "--output",
            local / "e.csv",
        ],
    }
    print(
        f"\ns3: {files:,} files of {ROWS_PER_FILE} rows on moto's server, with no delay and with {DELAY} s"
    )
    with s3_server() as (server, options):
        store = fsspec.filesystem("s3", **options)
        store.mkdir("bench")
        for folder, form in forms.items():
            for index, body in enumerate(itertools.islice(form.small_bodies(ROWS_PER_FILE), files)):
                store.pipe_file(
                    f"bench/{folder}/{form.file_name.format(index)}", form.header + body
                )
        flags = [f"--storage-option=s3.{name}={value}" for name, value in options.items()]
        for name, arguments in jobs.items():
            seconds = []
            for delay in (0, DELAY):
                server.delay, server.requests = delay, []
                command = [str(argument).replace("{}", str(delay)) for argument in arguments]
                # The first log's version event takes the place of a scalar.
                rows = files * ROWS_PER_FILE - ("events" in arguments)
                seconds.append(scale.measure([*command, *flags], rows).seconds)
            kinds = ", ".join(
                f"{count} {kind}" for kind, count in Counter(server.requests).most_common()
            )
            print(
                f"  {name:<17}{len(server.requests) / files:5.2f} requests a file {seconds[0]:6.1f} s"
                f"{seconds[1]:6.1f} s   (one at a time: +{len(server.requests) * DELAY:.0f} s)   {kinds}",
                flush=True,
            )
