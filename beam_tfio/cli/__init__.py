"""The `beam-tfio` command. Only its arguments are public."""

from beam_tfio.cli._main import main

__all__ = ["main"]
