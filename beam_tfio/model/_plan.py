"""Everything about one model's part in a job that can be settled, and checked, before any row."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from beam_tfio._errors import DataError, ModelError, OptionError
from beam_tfio.model._choosing import ChosenModel
from beam_tfio.model._options import IMAGE, ModelOptions, listed
from beam_tfio.model._outputs import Outputs, choose_outputs
from beam_tfio.model._signature import (
    DENSE,
    RAGGED,
    SPARSE,
    STRING,
    GraphInfo,
    Signature,
    TensorSpec,
)
from beam_tfio.model.feeding._tensors import dense
from beam_tfio.model.loading._load import LoadOptions
from beam_tfio.model.loading._locate import ModelFiles
from beam_tfio.model.pictures._layout import Images, looks_like_pixels
from beam_tfio.model.tracing._flow import Flow, Mark, computed_from
from beam_tfio.model.tracing._trace import trace


@dataclass(frozen=True)
class Plan:
    name: str
    """Empty for a lone model."""
    model: ModelFiles
    graph: GraphInfo
    signature: Signature
    load_options: LoadOptions
    outputs: Outputs
    fields: Mapping[str, str]
    """The field to take for an input, or for a parsed feature, where the names differ."""
    vectors: Mapping[str, tuple[str, ...]]
    fill: Mapping[str, Any]
    constants: Mapping[str, Any]
    decode: Mapping[str, str]
    images: Images
    pad: Mapping[str, Any]
    feed: str
    batched: bool
    allows_nan: bool
    engine: str
    precision: str
    flows: Mapping[str, Flow] = field(default_factory=dict)
    """What the graph shows of each output that is fetched."""

    @functools.cached_property
    def whole_constants(self) -> dict[str, np.ndarray]:
        """The constants that are an input's whole tensor. The others are repeated for each row."""
        return {
            spec.name: dense([self.constants[spec.name]], spec, spec.shape)[0, ...]
            for spec in self.signature.inputs
            if spec.name in self.constants and spec.layout == DENSE
            if spec.shape is None or len(spec.shape) == np.ndim(self.constants[spec.name])
        }

    @functools.cached_property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """The inputs that are fed for each row."""
        return tuple(s for s in self.signature.inputs if s.name not in self.whole_constants)

    @functools.cached_property
    def lone_input(self) -> TensorSpec | None:
        inputs = [spec for spec in self.inputs if spec.name not in self.constants]
        required = [spec for spec in inputs if not spec.optional] or inputs
        return required[0] if len(required) == 1 else None

    @functools.cached_property
    def has_open_shapes(self) -> bool:
        return any(spec.has_open_shape for spec in (*self.inputs, *self.outputs.specs))

    @functools.cached_property
    def inputs_of_unknown_rank(self) -> list[str]:
        return [spec.name for spec in self.inputs if spec.shape is None and spec.layout == DENSE]

    @functools.cached_property
    def marks(self) -> Mark:
        """What lies upstream of any output that is fetched."""
        return computed_from(self.flows.values()).marks

    @property
    def reads_state(self) -> bool:
        """Whether an answer depends on the calls before it."""
        return Mark.STATE in self.marks

    @functools.cached_property
    def may_pad(self) -> bool:
        return bool(self.pad) or Mark.PADDING in self.marks

    @property
    def needs_openvino(self) -> bool:
        return self.engine == "openvino" or self.precision == "bfloat16"

    @property
    def reason_to_run_as_saved(self) -> str | None:
        """Why no other way of running it is tried."""
        if self.load_options.is_large and not self.needs_openvino:
            return "an engine would hold a second copy of a large model"
        if self.signature.changes_state:
            return "it changes its variables"
        return "it draws random numbers" if Mark.RANDOMNESS in self.marks else None

    @property
    def may_use_an_engine(self) -> bool:
        is_allowed = self.engine != "tensorflow" and not self.reason_to_run_as_saved
        return is_allowed and Mark.PRODUCTS in self.marks

    def fields_for(self, name: str) -> tuple[str, ...]:
        if name in self.constants:
            return ()
        return self.vectors.get(name) or (self.fields.get(name, name),)

    def takes_images(self, spec: TensorSpec) -> bool:
        """Whether the input takes encoded images, if its cells are bytes."""
        is_obvious = spec is self.lone_input and looks_like_pixels(spec, self.batched)
        return self.decode.get(spec.name, IMAGE if is_obvious else None) == IMAGE

    def decodes(self, spec: TensorSpec) -> bool:
        """Whether the input's cells are decoded, if they are bytes."""
        return spec.name in self.decode or self.takes_images(spec)


def make_plan(name: str, chosen: ChosenModel, options: ModelOptions) -> Plan:
    signature = chosen.signature
    mapped = options["inputs"] or {}
    dtypes = dtypes_taken(signature)
    plan = Plan(
        name,
        chosen.model,
        chosen.graph,
        signature,
        chosen.load_options,
        choose_outputs(name, chosen.model, signature, options),
        {key: one for key, one in mapped.items() if isinstance(one, str)},
        {key: tuple(fields) for key, fields in mapped.items() if not isinstance(fields, str)},
        _as_text_for_strings(options["fill"] or {}, dtypes),
        _as_text_for_strings(options["constants"] or {}, dtypes),
        dict(options["decode"] or {}),
        Images.of(options),
        _as_text_for_strings(options["pad"] or {}, dtypes),
        options["feed"],
        options["batched"],
        options["nan"] == "allow",
        options["engine"],
        options["precision"],
    )
    _check_names(plan)
    _check_values(plan)
    _check_inputs(plan)
    flows = trace(chosen.nodes, signature, plan.whole_constants)
    plan = replace(plan, flows={spec.name: flows[spec.name] for spec in plan.outputs.specs})
    if ranking := plan.outputs.ranking:
        ranking.check_flow(plan.flows[ranking.output])
    _check_engine(plan)
    return plan


def dtypes_taken(signature: Signature) -> dict[str, str | None]:
    """The dtype of each input, and of each feature that an input parses."""
    parsed = [spec.parsing.features or {} for spec in signature.inputs if spec.parsing]
    features = {name: feature.dtype for some in parsed for name, feature in some.items()}
    return {spec.name: spec.dtype for spec in signature.inputs if not spec.parsing} | features


def _as_text_for_strings(
    values: Mapping[str, Any], dtypes: Mapping[str, str | None]
) -> dict[str, Any]:
    """Converts numbers to text where the input takes strings.

    The command line parses `--fill zip=0` as a number, even if the user means the text "0".
    """
    return {
        name: str(value) if dtypes.get(name) == STRING and _is_number(value) else value
        for name, value in values.items()
    }


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def _check_names(plan: Plan) -> None:
    known = plan.signature.names_taken
    dense_inputs = {spec.name for spec in plan.signature.inputs if spec.layout == DENSE}
    mapped = plan.fields.keys() | plan.vectors.keys()
    if known is not None and (unknown := mapped - known):
        raise OptionError(
            f"inputs (--inputs) maps {listed(sorted(unknown))}, which the model does not take. It "
            f"maps the model's names to your fields, and the model takes: {listed(sorted(known))}."
        )
    fields = set(plan.fields.values()).union(*plan.vectors.values())
    for option, allowed in (
        ("fill", known and known | fields),
        ("constants", known),
        ("decode", dense_inputs),
        ("pad", dense_inputs),
    ):
        if allowed is not None and (unknown := getattr(plan, option).keys() - allowed):
            raise OptionError(
                f"{option} (--{option}) names {listed(sorted(unknown))}, and for this model it "
                f"takes: {listed(sorted(allowed))}."
            )
    others = {*mapped, *plan.fill, *plan.decode, *plan.pad}
    if both := (plan.constants.keys() & others) or (plan.vectors.keys() & plan.decode.keys()):
        raise OptionError(f"The options contradict each other on {listed(sorted(both))}. Drop one.")
    if empty := [name for name, fields in plan.vectors.items() if not fields]:
        raise OptionError(f"inputs (--inputs) gives {listed(empty)} no fields. Name at least one.")


def _check_values(plan: Plan) -> None:
    for option in ("fill", "constants", "pad"):
        if nulls := [name for name, value in getattr(plan, option).items() if value is None]:
            raise OptionError(f"{option} (--{option}) gives {listed(nulls)} no value. Give one.")
    for spec in plan.signature.inputs:
        for option in ("constants", "pad"):
            value = getattr(plan, option).get(spec.name)
            if value is None or spec.layout != DENSE:
                continue
            try:
                if option == "pad":
                    dense([value], spec, ())
                else:
                    is_whole = len(spec.shape or ()) == np.ndim(value)
                    dense([value], spec, spec.shape if is_whole else None)
            except (DataError, ValueError) as error:
                raise OptionError(f"{option} (--{option}) {error}, for the input {spec}.") from None
        has_steps = plan.batched and (spec.shape is None or len(spec.shape) >= 2)
        if spec.name in plan.pad and not has_steps:
            raise OptionError(f"pad (--pad) needs an axis after the batch, and {spec} has none.")


def _check_inputs(plan: Plan) -> None:
    inputs = plan.signature.inputs
    for spec in (*inputs, *plan.outputs.specs):
        if spec.layout not in (DENSE, SPARSE, RAGGED) or spec.dtype in ("resource", "variant"):
            raise ModelError(
                f"The model's tensor {spec} is of a kind that rows cannot hold. If it is an output, "
                "choose the others with outputs (--outputs)."
            )
    if all(spec.name in plan.constants for spec in inputs):
        raise OptionError("With all inputs among the constants, no row would count. Leave one out.")
    lone = plan.lone_input
    if plan.feed == "raw" and (lone is None or lone.dtype != STRING):
        raise OptionError(
            f"feed='raw' needs a signature with one string input, and this has: {listed(inputs)}."
        )
    if plan.feed == "raw" and (plan.fill or plan.vectors):
        raise OptionError("feed='raw' leaves the records as they are. Drop it, or fill and inputs.")
    for spec in inputs:
        # An input that is only shaped like pixels may be given plain numbers. So its layout is
        # checked here only if `decode` or a picture option says that it gets images.
        if plan.takes_images(spec) and (spec.name in plan.decode or not plan.images.is_default):
            plan.images.layout_for(spec, plan.batched)


def _check_engine(plan: Plan) -> None:
    if plan.precision == "bfloat16" and plan.engine == "tensorflow":
        raise OptionError("precision='bfloat16' runs in OpenVINO. Leave out engine (--engine).")
    if plan.needs_openvino and not plan.may_use_an_engine:
        reason = plan.reason_to_run_as_saved or "it has no matrix products or convolutions"
        raise ModelError(
            f"{plan.model.location} cannot run in OpenVINO: {reason}. Leave out engine (--engine) "
            "and precision (--precision)."
        )
