"""PTransforms and DoFns."""

# Importing it tells Beam about blocks, which every transform here relies on.
from beam_tfio.transforms import _batching  # noqa: F401
