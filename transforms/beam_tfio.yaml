# Offers beam-tfio's transforms to Beam YAML, which has its own under some of the plain names.
# Include this file under `providers`. docs/runners.md describes each transform.
- type: python
  config: {}
  transforms:
    TfioReadFromTFRecord: beam_tfio.yaml_transforms.ReadFromTFRecord
    TfioReadExamples: beam_tfio.yaml_transforms.ReadExamples
    TfioReadFromTable: beam_tfio.yaml_transforms.ReadFromTable
    TfioReadFromFolders: beam_tfio.yaml_transforms.ReadFromFolders
    TfioReadFromFixedLengthRecords: beam_tfio.yaml_transforms.ReadFromFixedLengthRecords
    TfioReadScalars: beam_tfio.yaml_transforms.ReadScalars
    TfioReadSummaries: beam_tfio.yaml_transforms.ReadSummaries
    TfioPredict: beam_tfio.yaml_transforms.Predict
    TfioMapBatches: beam_tfio.yaml_transforms.MapBatches
    TfioSplit: beam_tfio.yaml_transforms.Split
    TfioSample: beam_tfio.yaml_transforms.Sample
    TfioShuffle: beam_tfio.yaml_transforms.Shuffle
    TfioWriteToTFRecord: beam_tfio.yaml_transforms.WriteToTFRecord
    TfioWriteExamples: beam_tfio.yaml_transforms.WriteExamples
    TfioWriteToTable: beam_tfio.yaml_transforms.WriteToTable
    TfioWriteToEvents: beam_tfio.yaml_transforms.WriteToEvents
    TfioExplode: beam_tfio.yaml_transforms.Explode
    TfioPack: beam_tfio.yaml_transforms.Pack
