"""The configuration with which kube-scheduler calls the extender."""

from collections.abc import Iterable
from importlib.resources import files

import msgspec

# In a checkout this is a link to the chart's file, since Helm reads nothing outside a chart.
_SOURCE = files("moorage_scheduler_extender") / "scheduler_config.yaml"


def scheduler_config(
    url: str, profiles: Iterable[str], kubeconfig: str | None, *, evicts: bool = True
) -> bytes:
    """Return the file for a kube-scheduler that runs alone, beside the cluster's own."""
    config = msgspec.yaml.decode(_SOURCE.read_bytes())
    [profile], [extender] = config["profiles"], config["extenders"]
    if not evicts:  # it evicts for a PodGroup without asking the extender
        profile["plugins"]["multiPoint"]["disabled"].append({"name": "DefaultPreemption"})
    config["profiles"] = [profile | {"schedulerName": name} for name in profiles]
    extender["urlPrefix"] = url
    if kubeconfig:
        config["clientConnection"]["kubeconfig"] = kubeconfig
    return msgspec.yaml.encode(config)
