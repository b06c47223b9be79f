"""Keeps each ResourceQuota's status in step with what its namespace holds."""

from collections.abc import Iterable

import msgspec

from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import State
from moorage_schemas.events import Updated
from moorage_schemas.meta import Key, Object
from moorage_schemas.quota import ResourceQuota
from moorage_solver.fleet.quota_accounts import charge_of


def reconcile(draft: Draft, key: Key, quota: ResourceQuota) -> None:
    """Bring a quota's status up to date."""
    status = draft.state.fleet.quotas.status_of(quota)
    if status != quota.status:
        fields = {name: value for name, value in msgspec.to_builtins(status).items() if value}
        draft.put(Updated, key, draft.document(key) | {"status": fields})


def affected(state: State, key: Key, old: Object | None, new: Object | None) -> Iterable[Key]:
    """Return the quotas whose status a change to another object may have outdated."""
    quotas = state.fleet.quotas.keys_in(key.namespace)
    return quotas if quotas and charge_of(old) != charge_of(new) else ()
