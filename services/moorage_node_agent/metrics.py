from prometheus_client import Counter, Gauge

FALLBACK = Gauge(
    "moorage_discovery_fallback",
    "Whether sysfs stands in for a discovery service that is absent or lacks the call",
)
USABLE = Gauge("moorage_topology_usable", "Whether the agent has a tree that it can use")
KUBELET_ERRORS = Counter("moorage_kubelet_errors", "Failed calls to the PodResources API")
SENT = Counter("moorage_topology_sent", "Inputs stored on the topology stream", ["action"])
