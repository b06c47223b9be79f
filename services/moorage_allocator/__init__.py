"""The allocator: the only writer of a cell's ledger. Its decisions are moorage_ledger's.

In reading order:
    service      follows the ledger, and writes it once elected
    term         one leader's loop: take inputs, decide, commit
    decider      decides and applies commands, and collects what is to be committed
    worker       the thread on which it does that
    questions    holds explanations back behind writes
    suspects     finds the inputs on which leaders keep failing
    clock        the time of decisions, which a jump of the wall clock does not upset
    silences     notices agents and lease holders that have fallen silent
    snapshotter  saves the state now and then
    metrics      what it reports to Prometheus, with `queue_metrics`
"""
