"""The kubelet's configuration and state files."""

import json

import pytest
from click.testing import CliRunner

from moorage_cli.main import main
from moorage_topology.discovery.kubelet_files import policy_name
from tests.support.sysfs import Sysfs

HEAD = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
CONFIG = f"""{HEAD}
cpuManagerPolicy: static
cpuManagerPolicyOptions: {{full-pcpus-only: "True", strict-cpu-reservation: "true"}}
topologyManagerPolicy: restricted
topologyManagerPolicyOptions: {{prefer-closest-numa-nodes: "1"}}
evictionHard: {{memory.available: 100Mi}}
"""


@pytest.fixture
def discover(tmp_path):
    host = Sysfs(tmp_path / "host", packages=2)
    words = ["discover", "--root", host, "-o", "nrt"]
    return lambda *flags: CliRunner().invoke(main, list(map(str, [*words, *flags])))


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    return tmp_path / "config.yaml"


def attributes(result):
    assert result.exit_code == 0, result.output
    return {each["name"]: each["value"] for each in json.loads(result.stdout)["attributes"]}


def test_the_configuration_becomes_attributes_and_what_is_not_predicted_is_named(discover, config):
    result = discover("--kubelet-config", config)
    assert attributes(result) == {
        "topologyManagerPolicy": "restricted",
        "topologyManagerScope": "container",
        "topologyManagerOptionPreferClosestNumaNodes": "true",
        "cpuManagerPolicy": "static",
        "cpuManagerOptionFullPcpusOnly": "true",
        "cpuManagerOptionStrictCpuReservation": "true",
        "threadsPerCore": "2",
    }
    assert result.stderr.endswith("does not predict: strict-cpu-reservation\n")


def test_drop_ins_are_merged_in_order_and_flags_override_them(discover, config, tmp_path):
    (folder := tmp_path / "conf.d").mkdir()
    (folder / "20.conf").write_text(f"{HEAD}topologyManagerScope: pod\ntopologyManagerPolicy: null")
    options = {"strict-cpu-reservation": None}
    earlier = {"kind": "KubeletConfiguration", "topologyManagerScope": "container"}
    (folder / "10.conf").write_text(
        json.dumps(earlier | {"cpuManagerPolicyOptions": options}, indent="\t")
    )
    (folder / "30.conf.bak").write_text("not read")
    files = "--kubelet-config", config, "--kubelet-config", folder
    stated = attributes(result := discover(*files))
    assert (stated["topologyManagerPolicy"], stated["topologyManagerScope"]) == ("none", "pod")
    assert (stated["cpuManagerOptionFullPcpusOnly"], result.stderr) == ("true", "")

    flags = "--topology-manager-scope", "container", "--cpu-manager-policy-options", "a-b=t,c=0"
    stated = attributes(result := discover(*files, *flags))
    assert stated["topologyManagerScope"] == "container"
    assert "cpuManagerOptionFullPcpusOnly" not in stated
    assert result.stderr.endswith("does not predict: a-b\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("kind: Config", "is not a KubeletConfiguration"),
        ("a: [", "cannot read"),
        ("\0", "cannot read"),
        (f"{HEAD}cpuManagerPolicyOptions: [full-pcpus-only]", "cpuManagerPolicyOptions"),
        (f"{HEAD}topologyManagerPolicy: strict", "'strict' is not a valid Policy"),
    ],
)
def test_a_configuration_that_cannot_be_read_is_bad_input(discover, tmp_path, text, cause):
    if text:
        (tmp_path / "file").write_text(text)
    result = discover("--kubelet-config", tmp_path / "file")
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


def test_an_option_needs_a_value(discover):
    result = discover("--cpu-manager-policy-options", "full-pcpus-only")
    assert (result.exit_code, "is not NAME=VALUE" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "state",
    [
        {"policyName": "static", "defaultCpuSet": "0-3", "checksum": 1},
        {"policyName": "none", "data": '{"policyName":"static"}', "dataChecksum": 1},
        {"data": '{"policyName":"static","defaultCpuSet":"0-3"}', "dataChecksum": 1},
    ],
    ids=["old", "both", "new"],
)
def test_a_state_file_gives_its_policy_from_data_where_it_has_that(state):
    assert policy_name(json.dumps(state).encode()) == "static"
