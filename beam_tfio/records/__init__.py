"""Checksums, framing, record files and manifests."""
