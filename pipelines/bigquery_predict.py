"""Scores a BigQuery table into another, whose schema comes from the model.

python pipelines/bigquery_predict.py project:data.users gs://bucket/export project:data.scores \\
    --runner DataflowRunner --project project --region europe-west1 --temp_location gs://bucket/tmp
"""

import argparse

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

import beam_tfio


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("input")
    parser.add_argument("model")
    parser.add_argument("output")
    parser.add_argument("--gcs-location", help="for exports and loads (default: --temp_location)")
    arguments, flags = parser.parse_known_args()

    with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
        rows = (
            pipeline
            | beam.io.ReadFromBigQuery(table=arguments.input, gcs_location=arguments.gcs_location)
            | beam_tfio.Predict(arguments.model, keep="id", scalars=True)
            | beam_tfio.ToBigQueryRows({"id": "int64"})
        )
        _ = rows | beam.io.WriteToBigQuery(
            arguments.output,
            schema=beam_tfio.bigquery_schema(rows),
            write_disposition="WRITE_TRUNCATE",
            custom_gcs_temp_location=arguments.gcs_location,
        )
        beam_tfio.ship_to_workers(pipeline, extras=["gcp"])


if __name__ == "__main__":
    main()
