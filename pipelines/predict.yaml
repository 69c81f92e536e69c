# Scores a table, keeps the rows above a limit, and sets bad rows aside.
#
#   python -m apache_beam.yaml.main --yaml_pipeline_file pipelines/predict.yaml --runner FnApiRunner \
#     --jinja_variables '{"input": "data.csv", "model": "export/", "output": "out/high"}'
#
# The table has an `id` column, and the model an output `y`.
providers:
  - include: ../transforms/beam_tfio.yaml

pipeline:
  transforms:
    - type: TfioReadFromTable
      name: Read
      config:
        path: {{ input | tojson }}
    - type: TfioPredict
      name: Predict
      input: Read
      config:
        model: {{ model | tojson }}
        keep: [id]
        error_handling: {output: bad, threshold: 0.5}
    - type: Filter
      input: Predict
      config:
        language: python
        keep: y > 3
    - type: TfioWriteToTable
      name: WriteRows
      input: Filter
      config:
        path: {{ output | tojson }}
    - type: TfioWriteToTable
      name: WriteFailures
      input: Predict.bad
      config:
        path: {{ (output ~ ".failures") | tojson }}
