"""The console: a read-only page over the read models, of a live cell or of a recording.

routes       the page's files from `static/`, and the routes for its data
time_travel  moves the one picture to the seq that a request asks for
picture      the fleet at one seq, in the ledger's own state, with what the page needs of it
tiles        one node on the map
jobs         pods and gangs, in the order of their turns
fleet, node, work, queues   the picture as each view of the page takes it
changes      what has happened: to the cell, to a node, and in preemptions
finding      the objects that a typed name may mean
visibility   hides other teams' work from a tenant
recorded     the console alone, for `moorage replay --serve`
"""
