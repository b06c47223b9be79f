"""What the ledger adds up to.

state         the objects, their indexes, and `evolve`, which applies a record
draft         a decision while it is being made
gang_members  who belongs to each gang, and what the members say of it
node_sets     sets of nodes, packed so that a pod can store one
snapshot      the state as plain data
interning     keeps a large state small
"""
