"""claim-api: the Kubernetes API of a cell. It turns writes into commands and owns the read models."""
