"""Tests against the real kubelet and containerd. Run them as root with `python -m tests.e2e`."""
