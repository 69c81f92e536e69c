"""Showing things to a person: users' text as plain text, and none of the libraries' noise."""

import contextlib
import itertools
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

import orjson
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from beam_tfio._logs import is_not_in_report
from beam_tfio._user_output import only_users_output
from beam_tfio.cli._secrets import without_secrets

PROGRESS_SECONDS = 30.0
# rich takes a millisecond for each line, so a longer table is only padded, and not wrapped.
_MOST_FOLDED_LINES = 500
_KEPT_UNTIL_EXIT: list[contextlib.ExitStack] = []
_OWN_STREAMS: list[IO[str]] = []
"""A stack of streams. Our messages go to the top one, so that stderr itself can be hidden."""


def plain(text: object) -> str:
    """Control characters, which could move the cursor or retitle the window, become escapes."""
    if (shown := str(text)).isprintable():
        return shown
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)


def say(line: str = "") -> None:
    print(plain(line))


def complain(label: str, message: str, details: Iterable[str] = ()) -> None:
    tell(label, without_secrets(message))
    for line in details:
        print(plain(without_secrets(line)), file=_own_stderr(), flush=True)


def tell(label: str, message: str) -> None:
    """Prints a message that can hold no secret. A URL in it keeps its query."""
    print(f"beam-tfio: {label}: {plain(message)}", file=_own_stderr(), flush=True)


def pass_on(text: str) -> None:
    """Prints what a function of the user's has written to stderr in another process."""
    print(text, end="", file=_own_stderr(), flush=True)


def print_json(document: object) -> None:
    print(orjson.dumps(document, option=orjson.OPT_INDENT_2).decode())


def print_table(
    headings: Sequence[str] | None, rows: Iterable[Sequence[object]], right: Sequence[int] = ()
) -> None:
    lines = [list(map(plain, row)) for row in [*([headings] if headings else []), *rows]]
    if sys.stdout.isatty() and len(lines) <= _MOST_FOLDED_LINES:
        text = _folded(lines, right, has_headings=bool(headings))
    else:
        text = _padded(lines, right)
    print("\n".join(line.rstrip() for line in text))


def _folded(lines: list[list[str]], right: Sequence[int], *, has_headings: bool) -> list[str]:
    """Lays out a table for the terminal's width. A long cell wraps within its column."""
    table = Table(box=None, show_header=has_headings, pad_edge=False, header_style="bold")
    headings, *rows = lines if has_headings else [[""] * len(lines[0]), *lines]
    for index, heading in enumerate(headings):
        justify: JustifyMethod = "right" if index in right else "left"
        table.add_column(Text(heading), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console(highlight=False)
    with console.capture() as capture:
        console.print(table)
    return capture.get().splitlines()


def _padded(lines: list[list[str]], right: Sequence[int]) -> list[str]:
    columns = []
    for index, cells in enumerate(itertools.zip_longest(*lines, fillvalue="")):
        widths = list(map(cell_len, cells))
        widest = max(widths)
        pairs = zip(cells, (" " * (widest - width) for width in widths), strict=True)
        columns.append([gap + cell if index in right else cell + gap for cell, gap in pairs])
    return list(map("  ".join, zip(*columns, strict=True)))


def amount(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(nbytes: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if nbytes < 1024:
            return f"{nbytes:.0f} {unit}" if unit == "bytes" else f"{nbytes:.1f} {unit}"
        nbytes /= 1024
    return f"{nbytes:.1f} TiB"


def _progress_lines(of_total: str) -> Callable[[int], None]:
    started = printed = time.monotonic()
    done = 0

    def advance(rows: int) -> None:
        nonlocal done, printed
        done += rows
        if (now := time.monotonic()) - printed >= PROGRESS_SECONDS:
            printed = now
            tell("progress", f"{done:,}{of_total} rows after {now - started:,.0f} s")

    return advance


@contextlib.contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each number of newly finished rows.

    If stderr is a terminal, the function advances a bar. Otherwise it prints a line now and then.
    """
    of_total = f" of {total:,}" if total else ""
    if not _own_stderr().isatty():
        yield _progress_lines(of_total)
        return
    from rich import progress as bars
    from rich.file_proxy import FileProxy

    columns = (
        bars.TextColumn(label),
        bars.BarColumn(),
        bars.TextColumn("{task.completed:,.0f}" + f"{of_total} rows"),
        bars.TimeElapsedColumn(),
    )
    console = Console(file=_own_stderr(), highlight=False, markup=False, emoji=False)
    bar = bars.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    # Through the console, a warning is printed above the bar.
    with bar, _messages_to(FileProxy(console, _own_stderr())):
        task = bar.add_task(label, total=total)
        yield lambda rows: bar.advance(task, rows)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain("warning", record.getMessage())


@contextlib.contextmanager
def own_messages_only(verbose: bool, *, has_report: bool, until_exit: bool) -> Iterator[None]:
    """Hides the libraries' logs, unless `verbose` is set.

    With `has_report`, warnings that the closing report covers are hidden too. With `until_exit`,
    the logs stay hidden after the block, because Beam's threads keep logging after a failure.
    """
    with contextlib.ExitStack() as undo:
        if verbose:
            logging.basicConfig(level=logging.INFO)
        else:
            ours = logging.getLogger("beam_tfio")
            handler = _Warnings("WARNING")
            if has_report:
                handler.addFilter(is_not_in_report)
            ours.addHandler(handler)
            undo.callback(ours.removeHandler, handler)
            for name in ("tensorflow", "absl"):
                logging.getLogger(name).disabled = True
                undo.callback(setattr, logging.getLogger(name), "disabled", False)
            undo.enter_context(_libraries_stderr_hidden())
            undo.callback(setattr, threading, "excepthook", threading.excepthook)
            threading.excepthook = lambda failure: None
        yield
        if until_exit:
            _KEPT_UNTIL_EXIT.append(undo.pop_all())


def _own_stderr() -> IO[str]:
    return _OWN_STREAMS[-1] if _OWN_STREAMS else sys.stderr


@contextlib.contextmanager
def _messages_to(stream: Any) -> Iterator[None]:
    _OWN_STREAMS.append(stream)
    try:
        yield
    finally:
        _OWN_STREAMS.pop()


@contextlib.contextmanager
def _libraries_stderr_hidden() -> Iterator[None]:
    encoding = sys.stderr.encoding
    if sys.stderr is not sys.__stderr__:
        yield  # Somebody else is capturing it.
        return
    ours = logging.getLogger("beam_tfio")
    with (
        open(os.dup(2), "w", encoding=encoding, errors="backslashreplace", buffering=1) as real,
        open(os.devnull, "w") as nowhere,
        _messages_to(real),
        only_users_output(real.fileno(), nowhere.fileno()),
    ):
        # stderr is visible while a user's function runs. If our warnings reached the root logger,
        # one that was logged at that time would show twice.
        ours.propagate = False
        try:
            yield
        finally:
            ours.propagate = True
