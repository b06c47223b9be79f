"""The scheduler-extender: the only service that talks to kube-apiserver. It decides nothing.

The allocator assigns nodes and devices and chooses victims. This service carries that out, and
reports what the cluster would not have.

    mirror      the cluster's objects go to the allocator, through `trim` and `ledger`
    live        what the cluster shows of pods that are not bound yet
    nominating  writes nominated nodes and causes on those pods, and lifts their gates
    gating      what of a waiting pod stays hidden from kube-scheduler and autoscalers
    verbs       answers filter, prioritize and preempt; `choosing` and `vetting` ask the solver
    member_order  lets members that mind each other through in the order of their placement
    vetoes      tells the allocator what kube-scheduler has offered, or that it offers nothing
    binding     answers bind, where a gang's calls wait for each other in `barriers`
    write_back  the writes of a bind, and those that take them back
    recovery    undoes assignments that will not be bound
    evictor     evicts the allocator's victims, through `evictions` and `budgets`
    chores      deallocates unused claims, and writes the status of PodGroups
    queue_statuses  writes the status of Queues
    publishing  keeps the node-agents' objects in the cluster
    rivals      other schedulers that allocate devices too
    leading     tells the allocator that it may lead, and on what terms
    observer    with --observe, runs the mirror and none of the rest

A Binding is written only while kube-scheduler's bind call is open, because only then does
kube-scheduler keep the node's room for the pod.
"""
