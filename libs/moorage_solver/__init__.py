"""Chooses a node and devices for a pod, or says why there are none. Pure and deterministic.

The solver answers questions and changes nothing. When they are asked, and what is written down
afterwards, is up to `moorage_ledger.scheduling`. Each package imports only those listed after it.

    gangs      several pods at once, all or none; whom to evict
    placer     the way in for one pod: `Placer.place`
    ranking    the best node, by judging each class of like nodes once
    numa       NUMA zones: what the kubelet would pin, and Moorage's own CPUs and memory
    search     the best devices on one node, by a search that leaves nothing out
    fleet      what exists and who holds it, which is the only mutable part; overlays
    inventory  published devices as the search sees them, and where each one is
    queues     what each team's queue holds, wants and is due
    pods       what a pod asks for, and the answer that it gets
    selectors  CEL selectors and derived attributes

A search sees only the state that the nodes of one class have in common, never a node itself. That
is why they can share its result, and why no cache can change an answer.
"""
