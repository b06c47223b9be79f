"""Manifests: reading files, version conversion, defaults and validation."""
