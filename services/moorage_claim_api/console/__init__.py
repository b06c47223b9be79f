"""The console: a read-only page over the read models, of a live cell or of a recording."""
