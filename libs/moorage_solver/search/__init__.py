"""Finds devices for a pod's claims on one node, which it sees only as a `DeviceView`.

In reading order:
    search           the way in: alternatives first, then alignment
    eligibility      the devices that one subrequest could have if it were alone
    node_requests    binds requests and constraints to those devices
    problem          requests with their candidates, the state of a search, and its budget
    backtracking     the search that leaves nothing out
    matching         bipartite matching, which settles the easy cases at once
    bounds           cheap proofs that a state is a dead end
    symmetry         choices that mirror one which has failed
    side_conditions  two rare conditions that are checked on what the search finds
    alignment        keeps a pod's devices close together
    partitions       keeps each claim's GPUs to exactly one fabric partition
    connecting       chooses the best-connected GPUs, and the NICs on their switches
    diagnosis        why a node's devices do not do
    checking         whether devices that someone else chose are valid

Devices are numbered, and a set of them is a mask. Work is counted in steps and never timed, so the
same question always gets the same answer.
"""
