"""The pipelines behind the commands."""
