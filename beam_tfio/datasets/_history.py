"""Which of an input's files an earlier output has not seen."""

import pyarrow as pa

from beam_tfio._errors import DataError, OptionError
from beam_tfio.columns._schema_files import schema_from_json
from beam_tfio.records._find import InputFile
from beam_tfio.records._manifest import InputVersion, read_manifest
from beam_tfio.storage._listing import list_directory
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._shard_names import DEFAULT_TEMPLATE, is_manifest_name


def unseen(files: list[InputFile], prefix: Location) -> tuple[list[InputFile], pa.Schema]:
    """The files that no earlier job has read, and the types in which the others were read."""
    start = f"_{prefix.name}{DEFAULT_TEMPLATE}"
    manifests = (entry for entry in list_directory(prefix.parent) if is_manifest_name(entry.name))
    entries = [entry for entry in manifests if entry.name.startswith(start)]
    seen: dict[str, InputVersion] = {}
    schema = pa.schema([])
    for entry in entries:
        history = read_manifest(entry).history
        if history is None or history.inputs is None:
            raise OptionError(
                f"{entry.location} does not say which files its rows came from, so new ones cannot be told. "
                "Write the output once more, with --overwrite."
            )
        seen |= {one.url: one for one in history.inputs}
        if history.input_schema:
            schema = schema_from_json(history.input_schema, str(entry.location))
    versions = [InputVersion.of(file.entry) for file in files]
    for now in versions:
        if seen.get(now.url, now) != now:
            raise DataError(
                f"{now.url} has changed since its rows were written to {prefix}. Leave it out of the input, "
                "or write the whole output again, with --overwrite."
            )
    new = [file for file, now in zip(files, versions, strict=True) if now.url not in seen]
    return new, pa.schema(field for field in schema if field.type != pa.null())
