"""The memory that a command takes is bounded by bytes, however large its values are."""

import os
import subprocess
import sys

import pytest

from tests.support.running import COMMAND
from tests.support.tables import as_parquet

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Linux only.")]

# A child inherits its parent's peak, so a small process stands between the test and the command.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)
"""


def peak_mib(source, prefix, *flags):
    command = [*COMMAND, "convert", "--input", source, "--output", prefix, *flags]
    return int(subprocess.check_output([sys.executable, "-c", _MEASURE, *command]))


@pytest.fixture
def usual_mib(tmp_path):
    """The peak of a job of small values, which has enough of them to load the kernels."""
    source = as_parquet(tmp_path / "small.parquet", b=[b"x"] * 50_000)
    peak_mib(source, tmp_path / "first" / "out")  # This run may compile them, which takes more.
    peak_mib(tmp_path / "first", tmp_path / "second" / "out", "--format=parquet")
    return peak_mib(source, tmp_path / "third" / "out")


def test_one_large_value_costs_at_most_six_times_its_size(tmp_path, usual_mib):
    size_mib = 150
    source = as_parquet(tmp_path / "in.parquet", b=[os.urandom(size_mib << 20)])
    peaks = {
        name: peak_mib(source, tmp_path / name / "out", "--format", name, "--compression=none")
        for name in ("tfrecord", "parquet", "jsonl", "csv")
    }
    peaks["from records"] = peak_mib(tmp_path / "tfrecord", tmp_path / "back", "--format=parquet")
    assert {name: mib for name, mib in peaks.items() if mib - usual_mib > 6 * size_mib} == {}


def test_loaded_files_are_not_all_in_memory_at_once(tmp_path, usual_mib):
    count, size_mib = 48, 16
    (tmp_path / "file").write_bytes(os.urandom(size_mib << 20))
    (tmp_path / "t.csv").write_text("path\n" + "file\n" * count)
    flags = "--load-files=path", "--compression=none"
    assert peak_mib(tmp_path / "t.csv", tmp_path / "out", *flags) - usual_mib < count * size_mib / 2


@pytest.mark.parametrize(
    "flags",
    [
        "--shuffle",
        "--shuffle --num-shards=3 --max-errors=1",
        "--shuffle --split=a=0.5,b=0.5 --partition-by=k",
    ],
)
def test_shuffled_rows_wait_on_disk(tmp_path, usual_mib, flags):
    files, rows, row_bytes = 10, 4096, 16 << 10
    values = [os.urandom(row_bytes) for _ in range(rows)]
    (tmp_path / "in").mkdir()
    for number in range(files):
        as_parquet(tmp_path / f"in/{number}.parquet", k=[number % 2] * rows, b=values)
    peak = peak_mib(tmp_path / "in", tmp_path / "out/p", "--compression=none", *flags.split())
    input_mib = files * rows * row_bytes >> 20
    assert peak - usual_mib < input_mib
