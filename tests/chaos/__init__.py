"""Seeded load on a standalone cell and on one in a cluster, while all their parts are made to fail.

| Job | Standalone | In a cluster |
|---|---|---|
| Start the cell, and end the run | `standalone` | `in_cluster` |
| Keep up the load, and take notes | `clients` | `jobs`, `etcd_watch` |
| Judge the notes, with no code of Moorage | `checker` | `cluster_checker` |

Both cells stand on a `rig`. `run` deals them the `faults`, of which `hostile` and `archiving` have
files of their own.
"""
