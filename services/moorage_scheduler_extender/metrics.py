from prometheus_client import Counter, Gauge, Histogram

VERBS = Histogram(
    "moorage_extender_verb_seconds",
    "Time to answer kube-scheduler",
    ["verb"],
    buckets=(0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 60),
)
ERRORS = Counter("moorage_extender_errors", "Calls that were answered with an error", ["verb"])
UNDONE = Counter("moorage_extender_binds_undone", "Binds that were recorded and then undone")
GANGS_LET_GO = Counter("moorage_extender_gangs_let_go", "Tries at binding a gang that failed")
EVICTED = Counter("moorage_extender_evictions", "Pods that were evicted for more urgent ones")
PREEMPTIONS_FAILED = Counter(
    "moorage_extender_preemptions_failed",
    "Preemptions that were recorded and could not be finished",
)
CONFLICTS = Counter(
    "moorage_extender_device_conflicts", "Claims to which another scheduler gave a device in use"
)
UNREADABLE = Counter(
    "moorage_extender_unreadable_objects", "Versions of objects that were not mirrored", ["kind"]
)
FEATURES = Gauge("moorage_cluster_feature", "Whether the cluster has this feature gate", ["gate"])
IN_CHARGE = Gauge("moorage_extender_in_charge", "1 in the replica that mirrors and binds")
