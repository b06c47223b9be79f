"""Test data that is not ours to ship: real manifests, machine dumps and traces."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("MOORAGE_TEST_DATA") or ROOT.parent / "shared")


def shared(relative):
    """A path in the outside test data. Where that is absent the test skips, or in CI fails."""
    path = SHARED / relative
    if not path.exists():
        why = f"{relative} is other people's data: set MOORAGE_TEST_DATA to its folder"
        if os.environ.get("CI") == "true":
            pytest.fail(why, pytrace=False)
        pytest.skip(why)
    return path
