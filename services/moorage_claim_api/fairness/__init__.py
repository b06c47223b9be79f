"""Priority and fairness, as in Kubernetes: no caller can crowd out the others."""
