"""Finds each run's lowest value of one tag, and the step at which it came.

python pipelines/compare_runs.py logs/ loss out/best --runner FnApiRunner
"""

import argparse
import math
from collections.abc import Iterable

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

import beam_tfio


def lowest(points: Iterable[beam_tfio.Scalar]) -> beam_tfio.Scalar:
    return min(points, key=lambda point: (point.value, point.step))


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("logdir")
    parser.add_argument("tag")
    parser.add_argument("output")
    arguments, flags = parser.parse_known_args()

    with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
        beam_tfio.ship_to_workers(pipeline, extras=["gcp"])
        _ = (
            pipeline
            | beam_tfio.ReadScalars(arguments.logdir, tags=arguments.tag, restarts="resolve")
            | beam.Filter(lambda point: not math.isnan(point.value))
            | beam.Map(lambda point: (point.run, point))
            | beam.CombinePerKey(lowest)
            | beam.MapTuple(lambda run, best: {"run": run, "step": best.step, "value": best.value})
            | beam_tfio.WriteToTable(arguments.output, format="csv", num_shards=1)
        )


if __name__ == "__main__":
    main()
