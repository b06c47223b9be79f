"""Waits for what a look at the cluster alone would not show, or would show only for a moment."""

import json

from tests.infra.cell import scheduled
from tests.infra.cluster import path_of
from tests.infra.processes import until


def until_inventory_is_mirrored(cluster, prefix=""):
    """Wait for the classes, nodes and slices whose names begin so.

    Each kind has a watch of its own, so a pod could have its turn with only some of them known.
    """

    def names(items):
        return {name for each in items if (name := each["metadata"]["name"]).startswith(prefix)}

    def is_mirrored(kind):
        return names(cluster.kube.items(kind)) <= names(cluster.cell.items(path_of(kind, None)))

    until(lambda: all(map(is_mirrored, ("DeviceClass", "Node", "ResourceSlice"))), "the mirror")


def until_once_refused(kube, pod, saying):
    """Wait for any version of the pod since this one to give that reason.

    kube-scheduler replaces the reason for a failed bind at its next try, so a poll could miss it.
    """
    meta = pod["metadata"]
    query = f"watch=1&timeoutSeconds=60&resourceVersion={meta['resourceVersion']}"
    query += f"&fieldSelector=metadata.name={meta['name']}"
    response, end = kube.watch(f"{path_of('Pod', meta['namespace'])}?{query}")
    with response:
        messages = (scheduled(json.loads(line)["object"]).get("message", "") for line in response)
        assert any(saying in each for each in messages), f"{meta['name']} never said {saying!r}"
        end()


def told(site, name, reason, saying=""):
    """Wait for a pod to get an Event with that reason and those words, and return its message."""

    def messages():
        events = site.kube.items("Event", site.name)
        own = (each for each in events if each["involvedObject"]["name"] == name)
        return [e["message"] for e in own if e["reason"] == reason and saying in e["message"]]

    return until(messages, f"{name} to get the Event {reason}")[0]
