"""Keeping a secret on the command line out of messages, wherever a mistake has put it."""

import re
from collections.abc import Sequence

from beam_tfio.storage._secrets import hide_url_secrets, is_secret_name

# NAME= at the start of an argument or of its value, or JSON's "NAME":
_SETTING = re.compile(r"""(?<![^=,{\s"'])([\w.-]+)(?:=|["']\s*:)""")
# Maps each piece of the command line that holds a secret to the text that is shown in its place.
_hidden: dict[str, str] = {}


def note_secrets(arguments: Sequence[str]) -> None:
    """Remembers the secrets in a command line, so that `without_secrets` can hide them."""
    _hidden.clear()
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if re.fullmatch(r"--[\w.-]+", before) and is_secret_name(before):
            _hidden[f"{before} {argument}"] = f"{before} ***"
        for found in _SETTING.finditer(argument):
            if is_secret_name(found[1]):
                _hidden[argument[found.start() :]] = f"{found[0]}***"
                break


def without_secrets(message: str) -> str:
    for secret, shown in _hidden.items():
        message = message.replace(secret, shown).replace(repr(secret)[1:-1], shown)
    return hide_url_secrets(message)
