"""The `moorage` command: the only place that wires services together."""
