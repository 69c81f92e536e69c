"""Directories whose own metadata says which files count, and what their rows mean."""
