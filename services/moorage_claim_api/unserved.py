"""What to do instead, for the paths that kubectl and Helm ask for and claim-api does not serve."""

import re

from moorage_objects import refusals

_NOT_FOUND = "the server could not find the requested resource"
_WORKLOADS = "jobs|cronjobs|deployments|replicasets|statefulsets|daemonsets|replicationcontrollers"
_GROUP = r"/(api|apis/apps|apis/batch)/v1(/namespaces/[^/]+)?"
_ADVICE = {
    # `kubectl drain` reads the DaemonSet of each such pod, and with --force goes on after a 404.
    rf"GET {_GROUP}/daemonsets/[^/]+": (
        "Moorage serves no DaemonSets. Drain with --force, which evicts their pods too, and "
        "spare those with --pod-selector"
    ),
    rf"\w+ {_GROUP}/({_WORKLOADS})(/.*)?": (
        "Moorage runs no workload controllers. Create the pods themselves, or put the workload in "
        "a file for `moorage plan -f` or `moorage up -f`, which make its pods"
    ),
    rf"\w+ {_GROUP}/secrets(/.*)?": (
        "Moorage keeps no Secrets, since its ledger forgets nothing. For Helm, set "
        "HELM_DRIVER=configmap, and with Helm 4 also pass --server-side=false"
    ),
    rf"\w+ {_GROUP}/pods/[^/]+/(log|exec|attach|portforward)": (
        "Moorage starts no containers. `moorage history pod/NAME` says what happened to a pod, "
        "and `moorage run` runs a command under a claim"
    ),
}


def no_such_route(method: str, path: str) -> refusals.Refused:
    """Return the refusal of a path that is not served (404), with advice if there is any."""
    for pattern, advice in _ADVICE.items():
        if re.fullmatch(pattern, f"{method} {path}"):
            return refusals.refused(404, "NotFound", f"{_NOT_FOUND}: {advice}")
    return refusals.refused(404, "NotFound", _NOT_FOUND)
