"""The scheduler-extender: the only service that talks to kube-apiserver.

    kube-apiserver ─► mirror ─► allocator ─► ledger ─► choosing ◄─ filter, prioritize, preempt
          ▲                         ▲                     │ holds
          └──────── write_back ◄────┴──── binding ◄───────┴─────── bind

A Binding is written only while kube-scheduler's bind call is open, because only then does
kube-scheduler keep the node's room for the pod. Whatever a call leaves owed falls to `recovery`.
A gang's members go by way of `gangs` and a `sitting`. What does not fit turns to `rooms`.
"""
