"""A job's recipe: the fingerprints by which a later job knows whether it makes the same rows."""

from collections.abc import Iterable, Sequence
from typing import Any

from beam_tfio.datasets._scan import Scan
from beam_tfio.datasets.ledger._target import NO_FILTER, Recipe
from beam_tfio.steps._fingerprint import fingerprint
from beam_tfio.steps._graph import ForeignStep, Node
from beam_tfio.steps._limit import Limit
from beam_tfio.steps._step import UNREPEATABLE, Step


def recipe_of_steps(steps: Sequence[Step], options: object, models: list[dict[str, Any]]) -> Recipe:
    """The recipe of a command. `options` is everything besides the steps that affects the rows."""
    conditions = [step.condition() for step in steps]
    has_limit = any(isinstance(step, Limit) for step in steps)
    # With a limit or an unrepeatable filter, a file may give other rows in the next run. The steps
    # then get no fingerprint, so that they never match an earlier job's.
    is_comparable = not has_limit and UNREPEATABLE not in conditions
    return Recipe(
        steps=fingerprint([steps, options]) if is_comparable else None,
        filter=_filter_of(conditions),
        models=models,
        has_limit=has_limit,
        changes_values=not all(step.keeps_elements for step in steps),
    )


def recipe_of_nodes(
    nodes: Sequence[Node], options: object, models: list[dict[str, Any]], *, is_compared: bool
) -> Recipe:
    """The recipe of a pipeline.

    Hashing a user's function can be slow, so fingerprints are computed only if `is_compared`.
    """
    operations = [node.operation for node in nodes]
    steps = [one for one in operations if isinstance(one, Step)]
    outside = [one for one in operations if isinstance(one, ForeignStep)]
    scans = [one for one in operations if isinstance(one, Scan)]
    has_limit = any(isinstance(step, Limit) for step in steps)
    keeps_values = [step.keeps_elements for step in steps] + [one.keeps_elements for one in outside]
    changes_values = not all(keeps_values)
    unknown = Recipe(None, None, models, has_limit, changes_values)
    has_side_inputs = any(node.side_inputs for node in nodes)
    if not is_compared or has_side_inputs or any(one.logic is None for one in outside):
        return unknown

    conditions = [
        *(scan.options.prune for scan in scans),
        *(step.condition() for step in steps),
        # A user's own step may drop rows, so it counts as a filter unless its logic is empty.
        *(one.logic or None for one in outside),
    ]
    # The graph is hashed as a list of (operation, inputs), with each input named by its position.
    numbers = {node: number for number, node in enumerate(nodes)}
    shape = [
        (_identity_of(node), [(numbers[stream.node], stream.output) for stream in node.inputs])
        for node in nodes
    ]
    is_comparable = not has_limit and not any(one is UNREPEATABLE for one in conditions)
    try:
        of_steps = fingerprint([shape, options]) if is_comparable else None
        return Recipe(of_steps, _filter_of(conditions), models, has_limit, changes_values)
    except (RecursionError, ValueError):
        # The user's function holds something that cannot be hashed, so a sync redoes every file.
        return unknown


def _identity_of(node: Node) -> object:
    operation = node.operation
    if isinstance(operation, Scan):  # Not its schema, which follows from the files.
        return operation.options, operation.options.prune, operation.gives_rows, operation.key
    if isinstance(operation, ForeignStep):
        return operation.logic
    return operation if isinstance(operation, Step) else None


def _filter_of(conditions: Iterable[object]) -> str | None:
    given = [condition for condition in conditions if condition is not None]
    if any(condition is UNREPEATABLE for condition in given):
        return None
    return fingerprint(given) if given else NO_FILTER
