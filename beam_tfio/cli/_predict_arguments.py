"""The arguments of `beam-tfio predict`."""

import argparse
import os
import re
from typing import Any

from beam_tfio.cli import _values
from beam_tfio.cli._flags import Commands, Flags
from beam_tfio.cli._shared_arguments import (
    add_command,
    add_job,
    add_model_loading,
    add_steps,
    add_storage_option,
)
from beam_tfio.model._choices import CHOICES

_JOB_LABELS = re.compile(r"[a-z][\w-]*=[\w-]*|\{.*\}", re.S)


class _Labels(argparse.Action):
    """Tells our --labels, a file of class names, from Dataflow's --labels, the job's labels.

    A Flex Template's launcher adds Dataflow's flag by itself. A value that looks like `key=value`
    or a JSON object, and is not a local path, is therefore passed on to Beam.
    """

    def __call__(
        self, parser: object, namespace: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        if _JOB_LABELS.fullmatch(value) and not os.path.exists(value):
            vars(namespace).setdefault("passed_on", []).append(f"--labels={value}")
        else:
            namespace.labels = value


def add_predict(commands: Commands) -> None:
    flags = add_command(
        commands,
        "predict",
        "_predict:predict",
        "run a model over records or a table",
        "predict --model export/ --input 'data/eval-*' --output out/scores --keep id",
        runs_pipeline=True,
    )
    model = flags.group("model")
    model.repeated(
        "--model",
        "[NAME=]URL",
        "a SavedModel, a directory of numbered versions, or a .keras or .h5 file; may be repeated",
        required=True,
    )
    model.repeated("--signature", "[NAME=]S", "default: serving_default, or the only one")
    model.repeated("--tags", "[NAME=]a,b", "default: serve, or the only set")
    model.choice(
        "--feed",
        CHOICES["feed"],
        "give a string input the records as they are, or a feature of them",
    )
    model.switch("--no-batched", "the inputs have no batch axis")
    model.positive("--batch-size", "default: grows while calls stay short")
    model.positive("--threads", "the model's threads in each worker")
    model.switch("--large-model", "load one copy for each machine, and not for each process")
    model.repeated(
        "--model-resource-hint",
        "K=V",
        "a Beam resource hint for the model's step alone, such as min_ram=30GB",
        _values.pair,
    )
    model.choice(
        "--engine", CHOICES["engine"], "auto takes the quickest that gives the same answers"
    )
    model.choice(
        "--precision", CHOICES["precision"], "bfloat16 is quicker, and changes the answers"
    )
    add_model_loading(model)
    add_storage_option(model, "model")
    _add_feeding(flags.group("feeding the model's inputs"))
    _add_pictures(flags.group("pictures"))

    writing = add_job(
        flags,
        ("jsonl", "csv", "tsv", "parquet", "tfrecord", "array-record", "prediction-log"),
        "none",
    )
    _add_results(flags.group("predictions"))
    writing.switch("--with-source", "add each row's source_file and source_offset")
    writing.switch("--allow-new-model", "let --append add rows from another model")
    writing.positive("--num-shards", "exactly N files")
    writing.value("--metrics-logdir", "URL", "log rate, latency and failures for TensorBoard")
    flags.add(
        "--redistribute",
        action=argparse.BooleanOptionalAction,
        help="shuffle records out to all workers (default: when some would be idle)",
    )


def _add_feeding(flags: Flags) -> None:
    flags.comma_list(
        "--inputs",
        "INPUT=FIELD,...",
        "the field for an input; x=a,b,c makes a vector",
        _values.fields_by_input,
    )
    for flag, metavar, description in (
        ("--fill", "FIELD=VALUE,...", "the value for a field's gaps"),
        ("--constants", "INPUT=VALUE,...", "an input's value for all rows"),
        ("--pad", "INPUT=VALUE,...", "pad rows of like length into one call"),
    ):
        flags.comma_list(flag, metavar, description, _values.values_by_name)
    flags.comma_list(
        "--decode", "INPUT=KIND,...", "from bytes: image, tensor, raw or npy", _values.pairs
    )


def _add_pictures(flags: Flags) -> None:
    flags.value("--image-size", "HxW", "default: the signature's", _values.image_size)
    flags.add(
        "--image-scale",
        type=int,
        choices=(255, 1),
        help="the value of white, for an input of floats",
    )
    flags.choice("--image-fit", CHOICES["image_fit"], "how a picture of another shape is fitted")
    flags.value(
        "--image-crop", "SHARE", "with crop, the share that is kept", _values.fraction, default=1.0
    )
    flags.value("--image-mean", "R,G,B", "subtracted after scaling", _values.numbers)
    flags.value("--image-std", "R,G,B", "divided by, after the mean", _values.numbers)
    flags.choice("--image-resample", CHOICES["image_resample"], "how pictures are resized")
    flags.switch("--image-antialias", "smooth pictures that shrink, as Pillow does")
    flags.choice(
        "--image-orientation", CHOICES["image_orientation"], "turn photos upright, or leave them"
    )


def _add_results(flags: Flags) -> None:
    flags.comma_list("--keep", "a,b", "input fields to copy to each row, or * for all")
    flags.comma_list(
        "--outputs", "a,b=NEW", "the model's outputs to write (default: all)", _values.new_names
    )
    flags.switch("--scalars", "write a list of one value as that value")
    flags.switch("--with-model", "add the model's version and fingerprint to each row")
    flags.value("--top-k", "K", "add the K best classes and their scores", _values.positive)
    flags.add("--labels", metavar="URL", action=_Labels, help="a file with a line for each class")
    flags.choice("--nan", CHOICES["nan"], "whether a row with NaN in an output is a bad row")
    add_steps(flags, "then-", ", after the model")
    flags.comma_list("--then-columns", "a,b", "write only these")
    flags.comma_list("--then-exclude", "a,b", "leave these out, after the steps")
    flags.comma_list("--then-rename", "A=B,...", "write column A as B", _values.pairs)
