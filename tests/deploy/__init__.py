"""Tests of the image, the compose file and the chart. Run as root: `python -m tests.deploy`."""
