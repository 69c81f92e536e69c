"""How a text table was saved, as far as the user says."""

from dataclasses import dataclass

from beam_tfio._errors import OptionError


@dataclass(frozen=True)
class TableOptions:
    """How a text table was saved. None means that it is found from the files."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int | None = None

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise OptionError(f"Unknown encoding {self.encoding!r}. Try utf-8 or cp1252.") from None
        delimiter = self.delimiter or ","
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
            raise OptionError(f"delimiter must be one ASCII character, got {delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise OptionError(f"decimal must be '.' or ',', got {self.decimal!r}.")
        if (self.skip_lines or 0) < 0:
            raise OptionError(f"skip_lines must not be negative, got {self.skip_lines}.")
