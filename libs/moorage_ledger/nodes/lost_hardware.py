"""Telling claims and their pods that hardware which they hold has gone, or has come back.

Nothing is taken from them. That such hardware goes to no one else is the solver's concern.
"""

from collections.abc import Iterator

from moorage_ledger.lifecycle import claims
from moorage_ledger.state.draft import Draft, set_condition
from moorage_ledger.state.state import State
from moorage_schemas.core import UNPLUGGED, Pod
from moorage_schemas.events import Noticed
from moorage_schemas.meta import Json, Key, condition
from moorage_schemas.quantity import quantity
from moorage_schemas.resource import DeviceResult, ResourceClaim
from moorage_solver.devices import DeviceId
from moorage_solver.inventory.locality import address_of
from moorage_topology import gpus
from moorage_topology.account import NumaAccount
from moorage_topology.compute import DRIVER, Share
from moorage_topology.cpuset import format_cpuset
from moorage_topology.zones import is_memory

_BACK = "All of its hardware is there again."
_Identity = tuple[str, str, str, str | None]


def marks(claim: ResourceClaim) -> dict[_Identity, str]:
    """Return what a claim's status says is missing, for each of its results."""
    found = ((device, condition(device.conditions, UNPLUGGED)) for device in claim.status.devices)
    return {
        (device.driver, device.pool, device.device, device.share_id): mark.message
        for device, mark in found
        if mark and mark.status == "True"
    }


def reconcile(draft: Draft, node: str) -> None:
    """Bring the marks on a node's claims and pods in line with the hardware that it has."""
    state = draft.state
    account = state.numa_accounts.of(node)
    pods = {
        key: pod
        for name, shares in sorted(account.pods.items(), key=lambda item: item[0])
        if shares is not None and (pod := draft.view(key := Key("Pod", *name), Pod))
    }
    held = {key: claims.held_by(state, pod) for key, pod in pods.items()}
    losses = {}
    for key in sorted(set(account.claims).union(*held.values())):
        if claim := state.fleet.claims.get(key):
            missing = dict(_missing(state, account, key, claim))
            losses[key] = "; ".join(dict.fromkeys(missing.values()))
            if missing != marks(claim):
                _mark(draft, key, missing, losses[key])
    for key, pod in pods.items():
        text = "\n".join(f"Claim {k.name}: {losses[k]}." for k in held[key] if losses.get(k))
        told = condition(pod.status.conditions, UNPLUGGED)
        if text != (told.message if told and told.status == "True" else ""):
            document = draft.document(key)
            set_condition(document, draft.now, UNPLUGGED, str(bool(text)), **_why(text))
            _notice(draft, key, document, text)


def _missing(
    state: State, account: NumaAccount, key: Key, claim: ResourceClaim
) -> Iterator[tuple[_Identity, str]]:
    assert claim.status.allocation is not None
    assert account.layout is not None
    for share in account.claims.get(key, ()):
        if lost := ", and ".join(_lost(account, share)):
            yield _identity(share.result), lost
    marked, aliases = marks(claim), state.settings.locality_aliases
    for result in claim.status.allocation.devices.results:
        device = state.fleet.published(DeviceId(result.driver, result.pool, result.device))
        identity = _identity(result)
        if result.driver == DRIVER:
            continue
        if result.driver == gpus.DRIVER:  # its agent withdraws it as soon as it has gone
            if device is None:
                yield identity, f"device {result.device} is unplugged or no longer offered"
        elif device is None or device.node_name is None:
            if identity in marked:  # its driver has noticed too, and the address went with it
                yield identity, marked[identity]
        elif (gone := account.layout.unplugged) and (at := address_of(device, aliases)) in gone:
            yield identity, f"device {result.device} has gone from PCI address {at}"


def _lost(account: NumaAccount, share: Share) -> Iterator[str]:
    numa_usage = account.usage()
    assert numa_usage is not None
    assert account.layout is not None
    if gone := share.request_cpus.difference(*(zone.cpus for zone in account.layout.numa)):
        some = f"CPU {min(gone)} is" if len(gone) == 1 else f"CPUs {format_cpuset(gone)} are"
        yield f"{some} offline or no longer offered"
    # Pages are no one's in particular, so every claim on a zone that is short is told.
    for numa, name, free in numa_usage.free:
        if numa == share.numa and is_memory(name) and name in share.amounts and free < 0:
            yield f"NUMA node {numa} has {quantity(-free)} less {name} than was given out"


def _mark(draft: Draft, key: Key, missing: dict[_Identity, str], summary: str) -> None:
    """Write what is missing to a claim. Its entries are its drivers', but for our condition."""
    document = draft.document(key)
    entries = {
        (each.get("driver"), each.get("pool"), each.get("device"), each.get("shareID")): each
        for each in document["status"].pop("devices", ())
    }
    for identity in missing:
        names = zip(("driver", "pool", "device", "shareID"), identity, strict=True)
        entries.setdefault(identity, {name: value for name, value in names if value})
    for identity, entry in entries.items():
        text = missing.get(identity, "")
        if text or any(each.get("type") == UNPLUGGED for each in entry.get("conditions", ())):
            set_condition({"status": entry}, draft.now, UNPLUGGED, str(bool(text)), **_why(text))
    document["status"]["devices"] = list(entries.values())
    _notice(draft, key, document, summary)


def _why(text: str) -> dict[str, str]:
    return {"reason": "HardwareUnplugged" if text else "HardwareRestored", "message": text or _BACK}


def _notice(draft: Draft, key: Key, document: Json, text: str) -> None:
    reason, message = _why(text).values()
    draft.put(Noticed, key, document, reason=reason, explanation=message, warning=bool(text))


def _identity(result: DeviceResult) -> _Identity:
    return result.driver, result.pool, result.device, result.share_id
