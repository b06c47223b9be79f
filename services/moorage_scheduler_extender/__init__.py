"""The scheduler-extender: the only service that talks to kube-apiserver. It decides nothing.

The allocator assigns nodes and devices and chooses victims. This service carries that out, and
reports what the cluster would not have.

It starts and connects:
    service, observer  start the parts; with --observe, only the mirror
    api, ledger        its lines to kube-apiserver and to the allocator
    rights, features   what the cluster allows it, and which feature gates are on
    lease              stands by unless this host's kube-scheduler leads
    leading, rivals    tell the allocator on what terms it leads, and which others allocate too

It reads the cluster:
    mirror             sends the cluster's objects to the allocator
    trim, other_rules  cut those down to what placement needs
    live               what the cluster shows of pods that are not bound yet

It answers kube-scheduler:
    scheduler_config     the file with which kube-scheduler calls it
    server, wire, asked  the calls over HTTP, their messages, and the pod and nodes in them
    verbs                filter, prioritize and preempt; `choosing` and `vetting` ask the solver
    member_order         lets members that mind each other through in the order of their placement
    vetoes               tells the allocator what was offered, or that nothing is
    binding, barriers    bind, in which a gang's calls wait for each other

It writes to the cluster:
    nominating        nominated nodes and causes of unbound pods, whose gates it lifts
    gating            what of a waiting pod stays hidden from kube-scheduler and autoscalers
    write_back        a bind's claims and Binding, through `claim_protobuf` and `required_plugins`
    recovery          undoes assignments that will not be bound
    evictor           evicts the allocator's victims, through `evictions` and `budgets`
    chores            deallocates unused claims, and writes the status of PodGroups
    queue_statuses    the status of Queues
    publishing        the node-agents' objects

`workers`, `pulse` and `metrics` serve them all.

A Binding is written only while kube-scheduler's bind call is open, because only then does
kube-scheduler keep the node's room for the pod.
"""
