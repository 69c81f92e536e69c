"""How the first rows would be fed, found without loading the model."""

from dataclasses import dataclass, field

import numpy as np

from beam_tfio._blocks import Block
from beam_tfio._errors import DataError
from beam_tfio.columns._bad_rows import place_of
from beam_tfio.examples._decode import decode_examples
from beam_tfio.model._options import IMAGE
from beam_tfio.model._plan import Plan
from beam_tfio.model._scoring import Scoring
from beam_tfio.model._signature import DENSE, shape_text
from beam_tfio.model.feeding._binding import bind
from beam_tfio.model.feeding._calls import CallShape
from beam_tfio.model.feeding._feeds import encoding_of, tensors_for
from beam_tfio.model.feeding._instances import Instances, Records, instances_of


@dataclass
class Preview:
    rows: int = 0
    feeds: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each model and input, where the first good row's value comes from."""
    problems: list[str] = field(default_factory=list)
    """One for each row that does not fit."""
    misfit: str | None = None
    """Why the data as a whole is not this model's, although no one row is wrong."""
    absent: list[str] = field(default_factory=list)
    """Kept fields that none of the rows has."""


def preview(scoring: Scoring, block: Block) -> Preview:
    instances = instances_of([block])
    keep = scoring.keep
    result = Preview(len(block))
    kept_seen = set()
    for position in range(len(block)):
        row = instances.take(np.array([position]))
        model = ""
        try:
            feeds = {}
            for plan in scoring.plans:
                model = f"model {plan.name}: " if plan.name else ""
                feeds[plan.name] = _sources(plan, row)
            result.feeds = result.feeds or feeds
            model = ""
            kept = keep.columns(row) if keep else {}
            keep.refuse_clashes(kept, scoring.output_columns)
            kept_seen |= {name for name, column in kept.items() if not column.null_count}
        except DataError as error:
            place = place_of(block.slice(position, position + 1)) or f"row {position + 1}"
            result.problems.append(f"Cannot predict {place}: {model}{str(error).rstrip('.')}.")
    if not result.problems:
        result.misfit = next(filter(None, (_misfit(p, instances) for p in scoring.plans)), None)
        result.absent = sorted(set(keep.names) - kept_seen)
    return result


def _sources(plan: Plan, row: Instances) -> dict[str, str]:
    feeds = bind(plan, row)
    calls = CallShape.of(plan)
    sources = {name: f"the constant {plan.constants[name]!r}" for name in plan.whole_constants}
    for spec in (spec for spec in plan.inputs if spec.name in feeds):
        feed = feeds[spec.name]
        encoding = encoding_of(plan, spec, feed)
        text = feed.source
        if encoding == IMAGE:  # Decoding it would need TensorFlow.
            sources[spec.name] = f"{text}, {plan.images.layout_for(spec, plan.batched)}"
            continue
        shape = tensors_for(plan, spec, feed, calls)[0].shape[1:]
        text += f", decoded from {encoding}" if encoding else ""
        if spec.layout == DENSE and (encoding or not feed.is_records):
            text += f", as {shape_text(shape)}"
        if spec.name in plan.pad:
            text += f", padded with {plan.pad[spec.name]!r}"
        sources[spec.name] = text
    return sources


def _misfit(plan: Plan, instances: Instances) -> str | None:
    """Why these records are not the model's, if they have none of its features.

    A model whose features all have defaults would predict from those, and say nothing.
    """
    lone = plan.lone_input
    parsed = lone and lone.parsing and lone.parsing.features
    is_directed = plan.feed != "auto" or plan.fields or plan.vectors
    if not parsed or is_directed or not isinstance(instances, Records):
        return None
    try:
        present = decode_examples(instances.spans).keys()
    except DataError:
        return None
    if present & parsed.keys():
        return None
    return (
        f"The first {len(instances)} records have none of the features that the model parses. It "
        f"parses: {', '.join(sorted(parsed))}. They have: {', '.join(present) or 'none'}. Check the "
        "input, map the names with --inputs, or pass --feed raw to go on regardless."
    )
