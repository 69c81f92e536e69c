"""Progress messages from the workers on this machine. Beam's metrics arrive only after each bundle."""

import contextlib
import os
from pathlib import Path
from typing import Any

import orjson


class Channel:
    """A file of JSON lines, which any process appends to and one follows."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._position = 0

    @property
    def output_path(self) -> Path:
        """A file beside it, for what the user's functions write to stderr."""
        return self.path.with_name("output")

    @property
    def is_open(self) -> bool:
        return self.path.exists()

    def send(self, kind: str, value: object) -> None:
        with contextlib.suppress(OSError):  # A message is not worth failing a job for.
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(descriptor, orjson.dumps([kind, value]) + b"\n")
            finally:
                os.close(descriptor)

    def receive(self) -> list[tuple[str, Any]]:
        with open(self.path, "rb") as file:
            file.seek(self._position)
            # A last line with no newline is still being written, and is left for the next call.
            lines = file.read().rpartition(b"\n")[0].splitlines()
        self._position += sum(len(line) + 1 for line in lines)
        return [tuple(orjson.loads(line)) for line in lines]
