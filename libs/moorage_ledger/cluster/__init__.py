"""A cell in a cluster, where kube-apiserver owns the objects and kube-scheduler chooses the moment.

    mirroring     the cluster's objects come in
    binds         a pod is placed, or that is undone, or it is told why it waits
    gang_binds    who is there of a gang, and its one bind
    victims       which of the solver's victims may be evicted here
    reservations  nodes are held for a preemptor or a starved gang, and opened again
    conflicts     what another scheduler has allocated twice, or overdrawn

A stored object is the cluster's version with the pending writes laid over it. Only the mirror
confirms a write-back, because only the mirror is in step with itself: once it has shown an
allocation, no version from before that allocation can follow.
"""
