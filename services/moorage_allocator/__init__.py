"""The allocator: the only writer of a cell's ledger. Its decisions are moorage_ledger's.

In reading order:
    service      follows the ledger, and writes it once elected
    term         one leader's loop: take inputs, decide, commit
    silences     notices agents and lease holders that have fallen silent
    snapshotter  saves the state now and then
    metrics      what it reports to Prometheus
"""
