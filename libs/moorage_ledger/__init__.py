"""The pure core: no I/O, no clock, no randomness.

    decide(state, command, time)  judges, and changes nothing          decide.py
    evolve(state, record)         applies facts, and judges nothing    state.py

A user's command changes one object. What follows from it (claims to make, a pod to place, devices
to free) is decided by further commands, `Reconcile`, which the agenda proposes. The agenda is only
a list of places to look: it is rebuilt after a restart, and no decision reads it. `Cell` holds the
state and the agenda together, and is what `plan` and the allocator drive.
"""
