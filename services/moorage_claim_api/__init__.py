"""claim-api: a cell's Kubernetes API. It turns writes into commands and owns the read models."""
