"""Chooses among the nodes that could take a pod, without a search on each of them.

In reading order:
    node_classes   sorts nodes that look the same to a demand into classes
    node_fit       one demand's verdict on one node state
    ranking        one demand's verdict on every class, kept current as the fleet changes
    network        keeps those verdicts valid while network-attached devices are taken
    named_devices  narrows a demand that names its devices to the few nodes that have them
    policies       pack, spread and first-fit, which score the nodes that fit
    fragmentation  what pack counts as usable capacity
    wholeness      what it is worth to pack that a node, a zone or a card is wholly free
    shortages      the nodes that have too little CPU or memory, which classes leave out
    neighbour_bars the nodes that affinity, spread and host ports keep a pod off
    node_choice    one pod's node, from a ranking and the shortages
    capacity       how many pods of one demand each node would hold, for gangs and preemption
"""
