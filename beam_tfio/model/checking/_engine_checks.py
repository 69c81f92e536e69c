"""Comparing what an engine gave for some rows with what the saved graph gives."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Indices
from beam_tfio.columns._arrays import as_tensor
from beam_tfio.model._invoking import Answer
from beam_tfio.model._plan import Plan
from beam_tfio.model.checking._closeness import FLOAT32_ROUNDING, are_close, usual_size_of

# An engine must agree within FLOAT32_ROUNDING before it is used. Later checks are looser, so that
# an engine which only just passed does not fail the job on a row with a slightly larger error.
_LATER_ROUNDING = 10 * FLOAT32_ROUNDING


@dataclass
class PrecisionLoss:
    """What a lower precision has done to the rows that were compared."""

    errors: list[float] = field(default_factory=list)
    """For each row, its largest error as a share of its largest value."""
    ranked_rows: int = 0
    top_classes_changed: int = 0

    def measure(self, plan: Plan, given: Answer, rows: Indices, saved: Answer) -> None:
        errors = np.zeros(len(rows))
        ranking = plan.outputs.ranking
        floats = [spec.name for spec in plan.outputs.specs if spec.is_float]
        for name in floats:
            found = _matrix(given.columns[name].take(rows))
            expected = _matrix(saved.columns[name])
            if found is None or expected is None or found.shape != expected.shape:
                continue
            sizes = np.maximum(np.abs(expected).max(axis=1), usual_size_of(saved.columns[name]))
            with np.errstate(divide="ignore", invalid="ignore"):
                errors = np.fmax(errors, np.abs(found - expected).max(axis=1) / sizes)
            if name == (ranking.output if ranking else floats[0]) and expected.shape[1] > 1:
                self.ranked_rows += len(rows)
                self.top_classes_changed += int((found.argmax(1) != expected.argmax(1)).sum())
        self.errors += errors[np.isfinite(errors)].tolist()


def output_that_differs(plan: Plan, given: Answer, rows: Indices, saved: Answer) -> str | None:
    """`saved` is the answer for those rows of `given`."""
    specs = plan.outputs.specs
    # Where two scores tie, rounding alone changes the chosen class. So the scores decide.
    for spec in [spec for spec in specs if spec.is_float] or specs:
        found = given.columns[spec.name].take(rows)
        expected = saved.columns[spec.name]
        usual_size = usual_size_of(given.columns[spec.name])
        for row in range(len(rows)):
            if not are_close(
                expected[row : row + 1], found[row : row + 1], _LATER_ROUNDING, usual_size
            ):
                return spec.name
    return None


def _matrix(column: pa.Array) -> np.ndarray | None:
    tensor = as_tensor(column)
    return None if tensor is None or not tensor.size else tensor.reshape(len(column), -1)
