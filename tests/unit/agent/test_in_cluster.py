"""Zones and claims of CPUs in a cell whose pods the extender binds."""

import msgspec
import pytest

from moorage_objects.refusals import Refused
from moorage_schemas.commands import Bind, Mirror, NodeSilent, Unbind
from moorage_solver.pods.placement import Placement
from moorage_topology.compute import device_classes
from tests.support.agents import ask, available, claiming, cpuset, guaranteed, observation
from tests.support.core import Core
from tests.support.objects import node, pod
from tests.support.sysfs import Sysfs

NRT = "NodeResourceTopology"


class Cluster(Core):
    def mirror(self, *manifests):
        for each in manifests:
            metadata = each["metadata"]
            metadata["uid"] = f"{each['kind']}-{metadata['name']}"
            key = self.key(each["kind"], metadata["name"])
            self.submit(Mirror(key, msgspec.Raw(msgspec.json.encode(each))))

    def offer(self, name):
        """What the extender would choose."""
        user = self.state.objects[self.key("Pod", name)].view
        claims = [self.state.objects[self.key("ResourceClaim", n)].view for n in user.claim_names]
        return self.state.placer.place(user, claims, ["host"])

    def bind(self, name, *allocations):
        given = {name: allocations[0]} if allocations else {}
        return self.submit(Bind(self.key("Pod", name), f"Pod-{name}", "host", given))


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(mode="in-cluster")
    cluster.mirror(node("host", cpu="8", memory="32Gi"), *device_classes())
    cluster.submit(observation(Sysfs(tmp_path, packages=2), policy="single-numa-node"))
    return cluster


def test_a_pods_zones_outlast_the_mirror_and_go_with_an_undone_bind(cluster):
    job = guaranteed("job", 3)
    cluster.mirror(job)
    attempt = cluster.bind("job").command.id
    job["metadata"]["labels"] = {"edited": "yes"}
    cluster.mirror(job)
    assert available(cluster.get(NRT, "host")) == ["1", "4"]
    cluster.submit(Unbind(cluster.key("Pod", "job"), "Pod-job", attempt, "it failed"))
    assert available(cluster.get(NRT, "host")) == ["4", "4"]


def test_two_binds_that_were_chosen_on_one_state_get_different_cpus(cluster):
    cluster.mirror(*claiming("a", ask(cpu=2)), *claiming("b", ask(cpu=2)))
    offers = {name: cluster.offer(name).allocations for name in "ab"}
    for name, allocations in offers.items():
        cluster.bind(name, *allocations)
    assert [cpuset(cluster.get("ResourceClaim", name)).cpus for name in "ab"] == [{0, 4}, {1, 5}]

    cluster.mirror(pod("ordinary", requests={"cpu": "5"}))  # kube-scheduler sees 8 free
    assert "not enough cpu" in cluster.offer("ordinary").explanation


def test_a_silent_agents_devices_are_not_given_out(cluster):
    cluster.mirror(*claiming("job", ask(cpu=2)), pod("plain"))
    offer = cluster.offer("job")
    cluster.submit(NodeSilent("host"))
    with pytest.raises(Refused, match="untolerated taint"):
        cluster.bind("job", *offer.allocations)
    assert isinstance(cluster.offer("plain"), Placement)


def test_no_pod_joins_a_claim_that_has_lost_a_cpu(cluster, tmp_path):
    cluster.mirror(*claiming("job", ask(cpu=2)), pod("joiner", claims=["job"]))
    cluster.bind("job", *cluster.offer("job").allocations)
    host = Sysfs(tmp_path, packages=2)
    host.set_online(4, False)
    cluster.submit(observation(host))
    with pytest.raises(Refused, match="has lost hardware"):
        cluster.bind("joiner")


def test_an_nrt_that_cannot_be_read_is_refused(cluster):
    unreadable = {"kind": NRT, "metadata": {"name": "other"}, "topologyPolicies": ["Sometimes"]}
    with pytest.raises(Refused, match="topologyPolicies"):
        cluster.mirror(unreadable)


def test_no_tainted_slice_has_more_than_64_zones(cluster, tmp_path):
    cluster.submit(observation(Sysfs(tmp_path / "large", nodes=130, cores=1, threads=1)))
    cluster.submit(NodeSilent("host"))
    specs = [each["spec"] for each in cluster.all("ResourceSlice")]
    assert [len(spec["devices"]) for spec in specs] == [64, 64, 2]
    assert all(device["taints"] for spec in specs for device in spec["devices"])
    assert {spec["pool"]["resourceSliceCount"] for spec in specs} == {3}
