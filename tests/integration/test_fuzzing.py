"""schemathesis, on claim-api's own OpenAPI documents."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.infra.cell import Cell

EXAMPLES = os.environ.get("MOORAGE_TEST_EXAMPLES", "3")  # for each operation


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    "group", ["api/v1", "apis/resource.k8s.io/v1", "apis/resource.k8s.io/v1alpha2"]
)
def test_no_request_gets_a_5xx(kafka, postgres, tmp_path, group):
    # A watch would stream for an hour, and a version from the future is 504 as in Kubernetes.
    fixed = {"namespace": "default", "watch": "false", "resourceVersion": "1"}
    (tmp_path / "schemathesis.toml").write_text(
        "[parameters]\n" + "".join(f'{k} = "{v}"\n' for k, v in fixed.items())
    )
    with Cell(tmp_path, kafka, postgres) as cell:
        cell.up("--no-agent")
        command = [
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"https://127.0.0.1:{cell.port}/openapi/v3/{group}"),
            *("--url", f"https://127.0.0.1:{cell.port}", "--tls-verify", cell.data / "ca.crt"),
            *("--header", f"Authorization: Bearer {(cell.data / 'token').read_text()}"),
            *("--checks", "not_a_server_error", "--phases", "fuzzing", "--seed", "1"),
            *("--max-examples", EXAMPLES, "--suppress-health-check", "all"),
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
