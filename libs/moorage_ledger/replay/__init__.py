"""Runs the core with no services.

verify            makes every recorded decision again, and compares
substance         what is compared: a decision apart from its wording
invariants        what must hold after any decision, checked without the solver
what_if           the same inputs under another policy or other Queues
tally             how the pods fared, in all and by queue
redaction         a ledger without the free text that decisions do not read
redacted_objects  what stays of one object
digests           the hashes that stand for the rest
"""
