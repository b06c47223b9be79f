"""claim-api: a cell's Kubernetes API. It turns writes into commands and owns the read models.

In the order in which a request meets them:
    service, credentials         start the parts, and serve them over TLS
    routes, call                 from a request to its handler
    unserved                     what to do instead of a request that is not served
    access, fairness             who is calling, what they may do, and when it is their turn
    reviews                      tells a caller the first two, for `kubectl auth`
    catalog, discovery, openapi  the kinds that are served, and the documents that say so
    bodies, patches, strategic   read what is sent
    writes, commander            turn a write into a command, and wait for its outcome
    unanswered                   holds back senders whose earlier commands are still open
    projecting, feed             fill the read models from the ledger, and follow them
    reading, lists, watches      get, list and watch
    selectors, derived_events    label and field selectors; Events made from the ledger
    responses, tables            what is sent back
    own_routes, history, usage   the routes under /moorage/v1
    console                      a read-only page for browsers
"""
