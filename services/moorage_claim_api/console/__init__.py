"""The console: a read-only page over the read models, of a live cell or of a recording.

routes       the page's files from `static/`, and the routes for its data
time_travel  moves the one picture to the seq that a request asks for
picture      the fleet at one seq, indexed for drawing
fleet, node  the picture as the page takes it: the map, and one node's topology
visibility   hides other teams' work from a tenant
recorded     the console alone, for `moorage replay --serve`
"""
