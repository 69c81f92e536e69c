"""Showing what a manifest says of the models and the tables behind its rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from beam_tfio.records._find import InputFile
from beam_tfio.records._manifest import Manifest


def makers_of(files: Iterable[InputFile | Manifest]) -> list[dict[str, Any]]:
    """Returns the distinct `made_by` documents of the files, parsed from JSON."""
    distinct = dict.fromkeys(file.made_by for file in files if file.made_by)
    return list(map(orjson.loads, distinct))


def made_by_lines(
    makers: Iterable[dict[str, Any]], *, with_engines: bool = True
) -> Iterator[tuple[str, str]]:
    for maker in makers:
        for model in maker.get("models", ()):
            keys = filter(model.get, ("version", "signature", "fingerprint"))
            facts = ", ".join(f"{key} {model[key]}" for key in keys)
            yield f"model {model.get('name') or ''}".strip(), f"{model.get('url')} ({facts})"
            if options := model.get("options"):
                settings = (f"{k}={orjson.dumps(v).decode()}" for k, v in options.items())
                yield "  options", " ".join(settings)
        for table in maker.get("tables", ()):
            yield f"{table['format'].title()} table", f"{table['url']} (version {table['version']})"
        if with_engines and (engines := maker.get("engines")):
            yield "scored by", ", ".join(engines)
        inputs = ", ".join(maker.get("inputs", ()))
        yield "made by", f"beam-tfio {maker.get('beam_tfio')}" + (inputs and f", from {inputs}")
