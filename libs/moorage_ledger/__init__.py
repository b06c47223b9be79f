"""The pure core: no I/O, no clock, no randomness.

    decide(state, command, time)  judges, and changes nothing        decide.py
    evolve(state, record)         applies events, and judges nothing  state/state.py

A user's command changes one object. What follows from it (claims to make, a pod to place, devices
to free) is decided by further commands, `Reconcile`, which the agenda proposes. The agenda is only
a list of places to look: it is rebuilt after a restart, and no decision reads it. `Cell` holds the
state and the agenda together, and is what `plan` and the allocator drive.

Each of these imports only those listed after it.

    usage       device-hours and waits over a span, and what is free now
    planning    `plan` and `audit`: questions about a fleet, with no ledger kept
    replay      verifying a ledger, and trying it under another policy
    facts       what an event meant for devices, pods and nodes
    cell        the state and the agenda, moved forward together
    agenda      whose turn it is: chores first, then pods by queue, priority and age
    decide      from a command to its events
    reconcile   what one object needs next
    cluster     the mirror, assignments and vetoes of a cell in a cluster
    api         users' writes
    scheduling  what happens in a pod's or a gang's turn
    nodes       what agents report of their machines
    lifecycle   claims, deletion, eviction, quotas and leases
    state       what the ledger adds up to, and the draft of a decision
"""
