"""What a manifest says of the models and inputs that its rows came from."""

from typing import Any, NamedTuple

import apache_beam as beam
import orjson
import pyarrow as pa
from apache_beam.pvalue import PCollection

from beam_tfio.records._manifest import InputVersion
from beam_tfio.transforms._sketch import Sketch
from beam_tfio.transforms._upstream import in_global_window
from beam_tfio.transforms.predict._predict import Predict
from beam_tfio.transforms.read._reading import Matching
from beam_tfio.transforms.read._tasks import Task
from beam_tfio.transforms.runners._internals import transforms_before

_INPUT_KEYS = ("file_pattern", "root")


def provenance_of(elements: PCollection) -> bytes | None:
    """The models and inputs behind the elements, as JSON. None if no model lies upstream."""
    transforms = transforms_before(elements)
    found = [transform.provenance() for transform in transforms if isinstance(transform, Predict)]
    if not found:
        return None
    # Our readers' display data hides any secret in a URL.
    readers = (t for t in transforms if type(t).__module__.startswith("beam_tfio.transforms.read"))
    shown = [reader.display_data() for reader in readers]
    inputs = dict.fromkeys(data[key].value for data in shown for key in _INPUT_KEYS if key in data)
    models = [model for one in found for model in one["models"]]
    return orjson.dumps(found[0] | {"models": models, "inputs": list(inputs)})


class FilesRead(NamedTuple):
    versions: list[InputVersion]
    schema: pa.Schema | None


def files_read_for(elements: PCollection, scope: str) -> PCollection:
    """A side input of FilesRead. None if the elements come from no source of ours."""
    pipeline = elements.pipeline
    if isinstance(pipeline, Sketch):
        if (source := pipeline.source) is None:
            return None
        versions = [InputVersion.of(file.entry) for file in source.files.inputs]
        return [FilesRead(versions, source.spec.schema)]
    sources = (step for step in transforms_before(elements) if isinstance(step, Matching))
    parts = [
        step.tasks | f"{scope}FilesRead{index}" >> beam.Map(_files_of).with_output_types(Any)
        for index, step in enumerate(sources)
    ]
    if len(parts) > 1:
        parts = [list(map(in_global_window, parts)) | f"{scope}AllFilesRead" >> beam.Flatten()]
    return beam.pvalue.AsIter(in_global_window(parts[0])) if parts else None


def _files_of(task: Task) -> FilesRead:
    return FilesRead([InputVersion.of(fragment.entry) for fragment in task.fragments], task.schema)
