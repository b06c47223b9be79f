"""Chooses a node and devices for a pod, or says why there are none. Pure and deterministic.

What exists (the only mutable part)
    fleet, pools, shelf, devices, taints    nodes, devices, and who holds them
    machine, tenants, quotas                one node; its pods; what namespaces hold
    summary                                 the kinds of pod seen so far
What is asked
    demand, requests, extended, node_rules  a pod, stripped of its names
    selection, derived, cel                 selectors and derived attributes
    node_allocatable, node_claims           devices that take a node's CPU or memory
What a demand can see
    lens, hardware, locality, network       equal nodes fall into one group
    models, folding                         serial numbers do not count, nor which twin is taken
Devices on one node state
    search                                  alternatives, then alignment
    eligibility, problem, exact             the search that leaves nothing out
    matching, bounds, symmetry              what keeps it short
    side_conditions, alignment, misses, checking
    zoning, spanning                        NUMA zones: the kubelet, and our own driver
Among nodes
    placer                                  the way in
    ranking, judge, policies, room          each demand's verdict on each group
    choosing, shortages                     the best node, given its CPUs and memory
    placement, allocation, explain, usage   what comes out
Several pods at once
    trial                                   the fleet with pods added or taken away, then undone
    survey                                  how many each node would hold
    gang, preemption                        seats for all or none; whom to evict

A search sees only a lens's projection of a node, never the node itself. That is why its result can
be shared by every node of a group, and why no cache can change an answer.
"""
