"""The service on each node: it reports the hardware, and enforces what was allocated."""
