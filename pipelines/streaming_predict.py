"""Predicts for each record file that appears in a directory, into a shard for each window.

    python pipelines/streaming_predict.py 'inbox/*' export/ out/scores --runner PrismRunner

Move each file in once it is whole. To read a queue, put its source in place of the first two steps.
"""

import argparse
import time

import apache_beam as beam
from apache_beam.io.fileio import MatchContinuously
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.utils.timestamp import MAX_TIMESTAMP

import beam_tfio


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("pattern")
    parser.add_argument("model")
    parser.add_argument("output")
    parser.add_argument("--window", type=int, default=60, help="in seconds")
    parser.add_argument("--stop-after", type=float, help="in seconds")
    arguments, flags = parser.parse_known_args()
    stop = time.time() + arguments.stop_after if arguments.stop_after else MAX_TIMESTAMP

    with beam.Pipeline(options=PipelineOptions(flags, streaming=True)) as pipeline:
        beam_tfio.ship_to_workers(pipeline, extras=["tensorflow", "gcp"])
        _ = (
            pipeline
            | MatchContinuously(arguments.pattern, arguments.window / 2, stop_timestamp=stop)
            | beam_tfio.ReadAllFromTFRecord()
            | beam_tfio.Predict(arguments.model)
            | beam_tfio.WriteToTable(arguments.output, triggering_frequency=arguments.window)
        )


if __name__ == "__main__":
    main()
