"""The flags that add a step. Each gives `--NAME`, and `predict` gives it `--then-NAME` too."""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from beam_tfio.steps._step import Step


class StepFlag(NamedTuple):
    step: str
    """`module:Class`, in `steps/`. It is imported late, so that --help is quick."""
    metavar: str
    help: str


STEP_FLAGS = {
    "where": StepFlag("_columns:Where", "CONDITION", "keep the rows for which this SQL is true"),
    "add": StepFlag("_columns:AddColumns", "NAME=EXPR", "add a column, computed in SQL"),
    "explode": StepFlag(
        "_explode:Explode", "[INDEX=]a,b", "give a row for each item of these lists"
    ),
    "pack": StepFlag(
        "_pack:Pack", "COLUMN=LENGTH", "shuffle lists of tokens into rows of one length"
    ),
    "map": StepFlag("_map_batches:MapBatches", "MODULE:FUNCTION", "call it on each pyarrow.Table"),
}


def steps_of(given: Iterable[tuple[str, str]]) -> list["Step"]:
    """Takes each flag's name and text."""
    steps = []
    for name, text in given:
        module, _, step_class = STEP_FLAGS[name].step.partition(":")
        step = getattr(importlib.import_module(f"beam_tfio.steps.{module}"), step_class)
        steps.append(step.from_flag(text))
    return steps
