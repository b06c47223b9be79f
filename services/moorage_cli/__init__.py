"""The `moorage` command: the only place that wires services together.

In reading order:
    main, commands             find a command by its name; one module for each
    options, exits, output     flags, exit statuses and printing, which all commands share
    progress                   a sign of life for long work
    inputs, stores, sources    flags for files and settings, for the stores, for a ledger to read
    machines, enforcing        flags for a node's hardware, and for how its agent enforces claims
    monitoring                 flags for metrics and health
    listening                  the sockets on which commands serve
    moments, targets           the values SEQ|TIME and KIND/NAME
    serving, together          run claim-api, or all services in one process
    clusters, connecting       work beside a cluster, or talk to claim-api
    reloading                  what `up -f` loaded last time
    fleets                     the fleet that `plan` and `audit` ask about
    verdicts, reports          what those two say
    asking, lookups            a cell's past and its objects, from claim-api or from the ledger
    explaining, status_tables  what `explain` and `status` say
    queue_texts                what both say of queues
    recorded_history           `history` from a ledger
    placements                 prints pods with their nodes and devices
    exporting, archiving       write a ledger to a file, and move its start into a folder of those
    recorded_console           the console over a recording
    running                    `moorage run`
    example_driver             a whole driver on the kit's public API
"""
