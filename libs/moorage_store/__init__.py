"""Where a cell is kept: the log, which is the truth, and the read models, which are a cache of it.

Each has one interface and two adapters. Every adapter fails in the terms of `errors`.

    log          the interface to a cell's streams and snapshots, and how a record is packed
    database     the interface to an SQL database
    kafka        the log on Kafka
    postgres     the database on Postgres
    sqlite       both in one embedded file; `signal` wakes its readers
    tables       the read models' tables, as migrations
    projection   the rows that records change; `columns` makes any text fit them
    read_models  reading objects at any seq, and moving the tables forward
    pruning      removing what is archived from the tables, and starting them from a base
    history      questions about one object's or one device's past
    archive      a ledger as an exported file
"""
