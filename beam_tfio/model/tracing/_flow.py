"""What is known of one tensor of a graph, before any row has run."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

from beam_tfio.model._signature import Shape


class Size(enum.Enum):
    """What decides the size of an axis."""

    BATCH = enum.auto()
    """The axis has one entry for each row."""
    SELECTED = enum.auto()
    """The rows' values decide it, as with the boxes that a detector finds."""
    LISTED = enum.auto()
    """It holds the rows' lists end to end, as with the words of several texts."""
    DOUBTFUL = enum.auto()
    """It was made in a way that seldom gives the batch, such as a transposition."""
    UNKNOWN = enum.auto()


class Mark(enum.Flag):
    """What lies upstream of a tensor. An op hands its inputs' marks on to its results."""

    NONE = 0
    ROWS = enum.auto()
    """The values of the rows."""
    PADDING = enum.auto()
    """An axis that may be as long as the batch's longest row."""
    LOST_BATCH = enum.auto()
    """An op after which the first axis is not known to be the batch. It may have mixed the rows."""
    RANDOMNESS = enum.auto()
    STATE = enum.auto()
    """A variable or a table that the model changes."""
    HALF_FLOATS = enum.auto()
    PRODUCTS = enum.auto()
    """A matrix product or a convolution."""
    REUSED_WEIGHTS = enum.auto()
    """Such an op that runs over a picture or a sequence, as convolutions and attention do."""
    CONVOLUTIONS = enum.auto()
    NEVER_RUNS = enum.auto()
    """The branch that a constant condition does not take, in a TF1 graph."""


class Flow(NamedTuple):
    first_axis: Size = Size.UNKNOWN
    first_value: Size = Size.UNKNOWN
    """For a shape or a count: the kind of size that its first element holds."""
    shape: Shape = None
    marks: Mark = Mark.NONE
    mixed_by: str = ""
    """An op upstream that is sure to combine the values of different rows."""
    constant: tuple[int, ...] | None = None
    """The elements of a small constant of integers or booleans."""
    variable: str = ""
    """The variable or table to which it is a handle."""
    is_ranked: bool = False
    """Whether its last axis holds chosen scores, such as the best five, and not one for each class."""

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def holds_rows(self) -> bool:
        """Whether each step of its first axis has the values of one row."""
        return self.first_axis is Size.BATCH and Mark.ROWS in self.marks

    @property
    def is_flat_list(self) -> bool:
        """Whether a row may add any number of steps to its first axis."""
        return self.first_axis in (Size.SELECTED, Size.LISTED)


def computed_from(flows: Iterable[Flow]) -> Flow:
    """The flow of a tensor that is computed from these in an unknown way.

    It inherits their marks and `mixed_by`, and nothing else.
    """
    marks = Mark.NONE
    mixed_by = ""
    for flow in flows:
        marks |= flow.marks
        mixed_by = mixed_by or flow.mixed_by
    return Flow(marks=marks, mixed_by=mixed_by)


def either(flows: list[Flow]) -> Flow:
    """A tensor that is one of these, as the result of a branch or a loop is."""
    first = flows[0]
    result = computed_from(flows)
    if all(flow.first_axis is first.first_axis for flow in flows):
        result = result._replace(first_axis=first.first_axis)
    if all(flow.shape == first.shape for flow in flows):
        result = result._replace(shape=first.shape)
    if all(flow.variable == first.variable for flow in flows):
        result = result._replace(variable=first.variable)
    return result
