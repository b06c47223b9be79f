"""What becomes of objects, as Kubernetes' controllers would have it.

claims          making, reserving and releasing ResourceClaims
groups          a PodGroup's claims and its condition
composites      PodGroups that are roles of a CompositePodGroup's gang
deletion        finalizers and garbage collection
eviction        marking and deleting a pod, and NoExecute taints on devices
quotas          a ResourceQuota's status
queue_status    a Queue's status, and its past use
queue_hints     the queue that a pod has from another project's PodGroup
deadlines       pods that have run for as long as they may
qos             the QoS classes in a pod's status
leases          pods whose holder has gone silent
pending_writes  what was decided here, and a mirrored cluster does not show yet
"""
