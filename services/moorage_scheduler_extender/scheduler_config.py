"""The configuration with which kube-scheduler calls the extender."""

from collections.abc import Iterable

import msgspec

from moorage_ledger import binding
from moorage_schemas._meta import Json

# Off at every point, also those that a later kube-scheduler adds. At preEnqueue the plugin stays
# on: there it holds a pod back until its claims have been made.
_PLUGINS = {
    "multiPoint": {"disabled": [{"name": "DynamicResources"}]},
    "preEnqueue": {"enabled": [{"name": "DynamicResources"}]},
}
_BIND_SECONDS = binding.TIMEOUT // 1000 + 60


def scheduler_config(url: str, profiles: Iterable[str], kubeconfig: str | None) -> bytes:
    """For `kube-scheduler --config`, as one process beside the cluster's own scheduler."""
    connection: Json = {"kubeconfig": kubeconfig} if kubeconfig else {}
    extender = {
        "urlPrefix": url,
        **{f"{verb}Verb": verb for verb in ("filter", "prioritize", "bind", "preempt")},
        "weight": 1,
        "nodeCacheCapable": True,
        "ignorable": False,
        "httpTimeout": f"{_BIND_SECONDS}s",
    }
    return msgspec.yaml.encode(
        {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": connection | {"qps": 200, "burst": 400},
            "leaderElection": {"leaderElect": False},
            "percentageOfNodesToScore": 100,
            "profiles": [{"schedulerName": name, "plugins": _PLUGINS} for name in profiles],
            "extenders": [extender],
        }
    )
