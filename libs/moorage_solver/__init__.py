"""Chooses a node and devices for a pod, or says why there are none. Pure and deterministic.

    fleet       what exists and what is held; the only mutable part
    demand      what a pod asks for, stripped of its names
    lens        the fleet as one kind of demand sees it: equal nodes fall into one group
    search      devices for a pod's claims on one node state
    placer      ranks the groups for each demand, and revisits only those that changed
    allocation  turns chosen devices into a claim's `status.allocation`
    explain     turns misses into a few plain lines

A search sees only a lens's projection of a node, never the node itself. That is why its result can
be shared by every node of a group, and why no cache can change an answer.
"""
