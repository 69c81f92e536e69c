"""Finding, loading and feeding models."""
