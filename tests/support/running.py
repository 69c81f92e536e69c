"""Running pipelines and commands."""

import contextlib
import functools
import io
import os
import pickle
import pty
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "beam_tfio"]


def pipeline(*flags, **runner_arguments):
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    return beam.Pipeline(FnApiRunner(**runner_arguments), PipelineOptions(list(flags)))


def workers(count, mode="multi_threading"):
    return f"--direct_num_workers={count}", f"--direct_running_mode={mode}"


def run(*collections):
    """Runs the collections' pipeline. Returns its result, then each collection's elements."""
    import apache_beam as beam

    class Save(beam.DoFn):
        def __init__(self, directory):
            self.directory = directory

        def start_bundle(self):
            self.elements = []

        def process(self, element):
            self.elements.append(element)

        def finish_bundle(self):
            Path(self.directory, uuid.uuid4().hex).write_bytes(pickle.dumps(self.elements))

    with tempfile.TemporaryDirectory() as root:
        directories = [Path(root, str(index)) for index in range(len(collections))]
        for collection, directory in zip(collections, directories, strict=True):
            directory.mkdir()
            _ = collection | f"Save{directory.name}" >> beam.ParDo(Save(str(directory)))
        result = collections[0].pipeline.run()
        result.wait_until_finish()
        return result, *(
            [element for path in directory.iterdir() for element in pickle.loads(path.read_bytes())]
            for directory in directories
        )


def collect(collection):
    return run(collection)[1]


def predict(model, instances, **options):
    from beam_tfio import local_predict

    return list(local_predict(model, instances, **options))


def counter(result, name):
    counters = result.metrics().query()["counters"]
    return sum(metric.result for metric in counters if metric.key.metric.name == name)


def distribution(result, name):
    metrics = result.metrics().query()["distributions"]
    found = [m.result.data for m in metrics if m.key.metric.name == name]
    return functools.reduce(lambda one, other: one.combine(other), found)


class Ran(NamedTuple):
    status: int
    out: str
    err: str


def cli(*arguments):
    """Runs a command in this process, which spares it the imports."""
    from beam_tfio.cli import main

    out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    return Ran(status, out.buffer.getvalue().decode(), err.getvalue())


def cli_process(*arguments, through=(), **options):
    # As a user has it: the command itself must hide TensorFlow's noise.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("TF_CPP")
    }
    done = subprocess.run(
        [*through, *COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        env=environment,
        **options,
    )
    return Ran(done.returncode, done.stdout, without_progress(done.stderr))


def without_progress(stderr):
    """A job reports its progress after half a minute, which any may take on a busy machine."""
    return "".join(
        line for line in stderr.splitlines(True) if not line.startswith("beam-tfio: progress:")
    )


def on_a_terminal(*arguments):
    """What a command shows when both of its streams are a terminal."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    process = subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=theirs, stderr=theirs, env=environment
    )
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 65536):
            shown += chunk
    os.close(ours)
    assert process.wait() == 0, shown
    return shown.decode()


def convert(source, prefix, *flags):
    return cli("convert", "--input", source, "--output", prefix, *flags)


def rows_at(pattern, **options):
    """The rows that our own reader gives."""
    import pyarrow as pa

    from beam_tfio import open_dataset

    return pa.table(open_dataset(pattern, **options)).to_pylist()
