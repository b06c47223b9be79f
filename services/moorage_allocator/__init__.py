"""The allocator: the only writer of a cell's ledger."""
