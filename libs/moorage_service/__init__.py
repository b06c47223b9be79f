"""What every service needs in order to run.

In reading order:
    lifecycle   runs until a signal arrives, and rides out a store's outage
    backoff     the pauses of a retry loop
    clock       the time as the ledger counts it
    typed_moments  a seq, a time or an age, as people type them
    logs        logs on stderr
    monitoring  /metrics, /livez and /readyz
    workqueue   the metrics of a work queue
    log_checks  makes sure that a cell's log is fit to be served
    follower    keeps a copy of the ledger's state
    snapshots   saves and loads that state, so that restarts are short, and a cut ledger's base
    recording   a ledger to read from start to end, in a log, a file, or several in a row
"""
