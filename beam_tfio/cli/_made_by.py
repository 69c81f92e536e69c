"""Showing what a manifest says of the models that made its rows."""

from collections.abc import Iterable
from typing import Any

import orjson

from beam_tfio.records._find import InputFile


def makers_of(files: Iterable[InputFile]) -> list[dict[str, Any]]:
    return list(map(orjson.loads, dict.fromkeys(file.made_by for file in files if file.made_by)))


def made_by_lines(made_by: dict[str, Any]) -> list[tuple[str, str]]:
    lines = []
    for model in made_by.get("models", ()):
        facts = [
            f"{key} {model[key]}"
            for key in ("version", "signature", "fingerprint")
            if model.get(key)
        ]
        lines.append(
            (f"model {model.get('name') or ''}".strip(), f"{model.get('url')} ({', '.join(facts)})")
        )
        if options := model.get("options"):
            lines.append(
                (
                    "  options",
                    " ".join(f"{k}={orjson.dumps(v).decode()}" for k, v in options.items()),
                )
            )
    inputs = ", ".join(made_by.get("inputs", ()))
    return [
        *lines,
        ("made by", f"beam-tfio {made_by.get('beam_tfio')}" + (inputs and f", from {inputs}")),
    ]
