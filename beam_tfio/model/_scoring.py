"""What a job does with each row: the models that it runs, and the fields that it keeps."""

import functools
import importlib.util
import sys
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np

from beam_tfio._errors import OptionError
from beam_tfio._options import defaults_of
from beam_tfio.columns.conversion._json_text import jsonable
from beam_tfio.model._choosing import ChosenModel, choose
from beam_tfio.model._options import (
    BY_INPUT,
    ModelOptions,
    Models,
    check_options,
    columns_by_output,
    completed,
    entries_of,
    listed,
    names_in,
    share_out,
)
from beam_tfio.model._plan import Plan, make_plan
from beam_tfio.model._signature import DENSE
from beam_tfio.model.feeding._calls import output_fields
from beam_tfio.model.feeding._kept import Keep
from beam_tfio.model.loading._load import OneForEachMachine
from beam_tfio.storage._location import Location
from beam_tfio.storage._secrets import hide_url_secrets, is_secret_name

# A manifest omits options that have these values. So passing a default explicitly does not make a
# job look as if it used a different model.
_DEFAULTS = defaults_of(ModelOptions)


@dataclass(frozen=True)
class Scoring:
    plans: tuple[Plan, ...]
    keep: Keep
    batch_size: int | None
    max_batch_bytes: int
    prediction_logs: bool
    shown_options: tuple[Mapping[str, object], ...]
    """Each model's options, with secrets hidden."""
    run: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Identifies a run. A model that changes its variables is loaded anew for each run."""

    @functools.cached_property
    def output_columns(self) -> list[str]:
        return [column.name for plan in self.plans for column in output_fields(plan)]

    @property
    def urls(self) -> str:
        return listed(plan.model.location for plan in self.plans)

    @property
    def extras(self) -> tuple[str, ...]:
        """The package's extras that the workers need. They get OpenVINO if it is installed here."""
        # A Keras model has been loaded by now, with Keras 2 if it needs that.
        needs_keras_2 = "tf_keras" in sys.modules and any(p.model.is_keras for p in self.plans)
        extras = ["keras" if needs_keras_2 else "tensorflow"]
        has_openvino = importlib.util.find_spec("openvino") is not None
        if any(p.needs_openvino or (has_openvino and p.may_use_an_engine) for p in self.plans):
            extras.append("openvino")
        return tuple(extras)

    def for_new_run(self) -> "Scoring":
        return replace(self, run=uuid.uuid4().hex)

    def for_workers(self, threads: int | None, share: OneForEachMachine | None = None) -> "Scoring":
        """A copy with a process's share of the cores as the default threads.

        A large model keeps all of the cores, since it serves every process of its machine.
        """
        plans = []
        for plan in self.plans:
            options = plan.load_options
            if options.is_large:
                options = replace(options, share=share)
            else:
                options = replace(options, threads=options.threads or threads)
            plans.append(replace(plan, load_options=options))
        return replace(self, plans=tuple(plans))

    @functools.cached_property
    def provenance(self) -> list[dict[str, Any]]:
        """What a manifest says of the models. It reads some of each model's files."""
        return [
            {
                "name": plan.name or None,
                "url": str(plan.model.location),
                "version": plan.model.version,
                "fingerprint": plan.model.content_hash(),
                "signature": plan.signature.name,
                "tags": list(plan.graph.tags),
                "options": options,
                "labels_fingerprint": plan.outputs.ranking and plan.outputs.ranking.labels_hash,
            }
            for plan, options in zip(self.plans, self.shown_options, strict=True)
        ]


def make_scoring(models: Models, **options: Unpack[ModelOptions]) -> Scoring:
    check_options(options)
    entries = entries_of(models)
    chosen = {
        name: choose(url, completed({**options, **own})) for name, (url, own) in entries.items()
    }
    each: dict[str, dict[str, Any]] = (
        {name: dict(options) for name in entries} if "" in entries else _shared_out(options, chosen)
    )
    for name, (_, own) in entries.items():
        merged = {key: each[name].get(key, {}) | dict(own[key]) for key in BY_INPUT if own.get(key)}
        each[name] |= own | merged
    shared = completed(options)
    scoring = Scoring(
        tuple(make_plan(name, chosen[name], completed(each[name])) for name in entries),
        Keep(names_in(shared["keep"])),
        shared["batch_size"],
        shared["max_batch_bytes"],
        shared["prediction_logs"],
        tuple(map(_shown, each.values())),
    )
    _check(scoring)
    return scoring


def _shared_out(
    options: Mapping[str, Any], chosen: Mapping[str, ChosenModel]
) -> dict[str, dict[str, Any]]:
    common = {key: value for key, value in options.items() if key not in (*BY_INPUT, "outputs")}
    each = {name: dict(common) for name in chosen}
    taken = {name: one.signature.names_taken for name, one in chosen.items()}
    for option in BY_INPUT:
        for name, share in share_out(option, options.get(option) or {}, taken).items():
            each[name][option] = share
            if option == "inputs" and (names := taken[name]) is not None:  # `fill` may name these.
                fields = [[field] if isinstance(field, str) else field for field in share.values()]
                taken[name] = names.union(*fields)
    if (outputs := columns_by_output(options.get("outputs"))) is not None:
        given = {
            name: [spec.name for spec in one.signature.outputs] for name, one in chosen.items()
        }
        for name, share in share_out("outputs", outputs, given).items():
            columns = {output: column.removeprefix(f"{name}.") for output, column in share.items()}
            each[name]["outputs"] = columns or None
    return each


def _shown(options: Mapping[str, Any]) -> dict[str, object]:
    def hidden(name: str, value: object) -> object:
        if isinstance(value, Mapping):
            return {str(key): hidden(str(key), inner) for key, inner in value.items()}
        if isinstance(value, (str, bytes)) and is_secret_name(name):
            return "***"
        if isinstance(value, (list, tuple)):
            return [hidden(name, item) for item in value]
        return hide_url_secrets(value) if isinstance(value, str) else jsonable(value)

    shown: dict[str, object] = {}
    for name, value in options.items():
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if not value or value == _DEFAULTS.get(name) or name == "storage_options":
            continue
        is_listing = name == "outputs" and not isinstance(value, Mapping)
        if is_listing or name in ("keep", "tags", "imports", "custom_objects"):
            value = names_in(value)
        if name == "labels":
            shown[name] = str(Location(value))
        elif name in ("inputs", "outputs", "decode"):  # These hold only names, never a secret.
            shown[name] = jsonable(value)
        else:
            shown[name] = hidden("", value)
    return shown | ({} if options.get("batched", True) else {"batched": False})


def _check(scoring: Scoring) -> None:
    plans = scoring.plans
    columns = scoring.output_columns
    if twice := [name for name, count in Counter(columns).items() if count > 1]:
        raise OptionError(
            f"Two outputs would be called {listed(twice)}. Rename one with outputs (--outputs)."
        )
    scoring.keep.refuse_clashes(scoring.keep.names, columns)
    has_images = any(plan.takes_images(spec) for plan in plans for spec in plan.inputs)
    if not has_images and any(not plan.images.is_default for plan in plans):
        raise OptionError(
            "image_size, image_scale and the other picture options need an input that takes images. Name it: "
            "decode={'NAME': 'image'} (--decode NAME=image)."
        )
    specs = (*plans[0].signature.inputs, *plans[0].outputs.specs)
    is_dense = all(spec.layout == DENSE or spec.optional for spec in specs)
    is_plain = is_dense and plans[0].outputs.are_as_the_model_gives and not scoring.keep
    if scoring.prediction_logs and not is_plain:
        raise OptionError(
            "A PredictionLog holds one model's dense inputs and outputs, and nothing else. Drop keep, "
            "scalars, top_k, with_model, new names and any sparse or ragged tensors, or write another format."
        )
