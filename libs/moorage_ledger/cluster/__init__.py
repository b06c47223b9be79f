"""A cell in a cluster, where kube-apiserver owns the objects and kube-scheduler confirms.

    mirroring      the cluster's objects come in
    turns          which pods have turns, and when a turn must wait or a gang must let go
    observing      in place of turns, while other schedulers place all pods: why each waits
    assignments    a placement that is not bound yet: moving it, and taking it back
    offers         what kube-scheduler's offers and vetoes say of where a pod may go
    refused        evictions and claims that kube-apiserver would not make
    binds          a pod that has no turns is placed where kube-scheduler has chosen
    conflicts      what another scheduler has allocated twice, or overdrawn
    first_release  the commands of an extender that chose nodes itself

A stored object is the cluster's version with the pending writes laid over it. Only the mirror
confirms a write-back, because only the mirror is in step with itself: once it has shown an
allocation, no version from before that allocation can follow. And only the extender ends an
assignment, because only it knows that no write is on its way.
"""
