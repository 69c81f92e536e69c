"""Commands in a process whose memory or file size is capped."""

import gzip
import re
import sys

import pytest

from tests.support.oracles import framed, header
from tests.support.running import cli, cli_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

MEMORY = 1500 << 20
MEBIBYTE = 1 << 20


def capped(limit, value):
    """`preexec_fn` is not used, as it is unsafe once other tests have started threads here."""
    return {"through": ["prlimit", f"--{limit}={value}"]}


@pytest.mark.parametrize(
    ("name", "start", "filler", "message"),
    [
        (
            "record.gz",
            framed([b"first"]) + header(3 << 30),
            b"\0",
            "record 2 at offset 21.*over the limit",
        ),
        ("cell.csv.gz", b'id,text\n1,a\n2,"', b"x", "line 3: the row is over the limit of 64 MiB"),
        (
            "line.jsonl.gz",
            b'{"a": 1}\n{"a": "',
            b"x",
            "line 2: the row is over the limit of 64 MiB",
        ),
        (
            "deep.jsonl.gz",
            b'{"a": 1}\n{"a": ' + b"[" * 10**6 + b"]" * 10**6 + b"}\n",
            b'{"a": 1}\n',
            "line 2.*32",
        ),
    ],
    ids=["record", "cell", "line", "nesting"],
)
def test_input_past_a_limit_is_refused_before_it_fills_memory(
    tmp_path, name, start, filler, message
):
    # Inflated, it is twice the cap.
    (tmp_path / name).write_bytes(
        gzip.compress(start) + gzip.compress(filler * (MEBIBYTE // len(filler))) * 3072
    )
    arguments = ["convert", "--input", tmp_path / name, "--output", tmp_path / "out" / "c"]
    ran = cli_process(*arguments, **capped("data", MEMORY))
    (line,) = ran.err.splitlines()
    assert ran.status == 1
    assert re.search(message, line), line
    assert not list(tmp_path.glob("out/c*"))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_disk_that_takes_no_more_is_one_line_and_leaves_the_earlier_output(tmp_path, workers):
    (tmp_path / "in").write_bytes(framed([bytes(1000)] * 8000))
    arguments = [
        "convert",
        "--input",
        tmp_path / "in",
        "--output",
        tmp_path / "out" / "c",
        "--overwrite",
    ]
    assert cli(*arguments).status == 0
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    more = ["--compression=none", f"--workers={workers}"]
    ran = cli_process(*arguments, *more, **capped("fsize", MEBIBYTE))
    (line,) = ran.err.splitlines()
    assert (ran.status, line.endswith("Free some space, or write somewhere else.")) == (1, True)
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before
