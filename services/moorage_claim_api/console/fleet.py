"""The fleet's totals and its map, as the page takes them."""

from collections import Counter

import msgspec

from moorage_claim_api.console.picture import Picture
from moorage_claim_api.console.tiles import UNHELD, Tile, joined
from moorage_claim_api.console.visibility import Visibility
from moorage_schemas.meta import Json
from moorage_solver.pods.node_rules import HOSTNAME, NAME, SKIPS_OPERATIONS, rack_key

_NO_GROUPS = HOSTNAME, NAME, SKIPS_OPERATIONS


def totals(picture: Picture, visibility: Visibility) -> Json:
    """Return the numbers of `moorage status`, and what each team holds of each class."""
    owners: dict[str, Counter[str]] = {}
    for (name, owner), thousandths in (+picture.owners).items():
        owners.setdefault(name, Counter())[visibility.owner(owner)] += thousandths
    placed, waiting = (
        Counter({team: count for team, count in (+counts).items() if visibility.sees(team)})
        for counts in (picture.jobs.pods_placed, picture.jobs.pods_waiting)
    )
    holding = {owner for own in owners.values() for owner in own if owner not in UNHELD}
    return {
        "nodes": picture.nodes,
        "classes": [
            msgspec.to_builtins(each)
            | {"unpublished": picture.gone[each.name]}
            | {"owners": [(o, n / 1000) for o, n in sorted(owners.get(each.name, {}).items())]}
            for each in picture.classes()
        ],
        "teams": sorted(filter(visibility.sees, {*placed, *waiting, *holding})),
        "podsPlaced": placed.total(),
        "podsWaiting": waiting.total(),
        "policy": picture.state.settings.policy,
    }


def fleet_map(picture: Picture, revision: str, label: str | None, visibility: Visibility) -> Json:
    """Return the tiles that have changed since a revision, each with its value of a label.

    With no label, it is the one that seems to name racks, as in `moorage audit`.
    """
    labels = sorted(key for key in +picture.label_keys if key not in _NO_GROUPS)
    label = rack_key(labels) if label is None else label
    known, _, known_label = revision.partition(" ")
    changed = picture.tiles_since(known) if known_label == label else None
    tiles = {
        name: picture.tiles.get(name) for name in (picture.tiles if changed is None else changed)
    }
    return {
        "revision": f"{picture.revision} {label}",
        "isWhole": changed is None,
        "label": label,
        "labels": labels,
        "tiles": {name: tile and _seen(tile, label, visibility) for name, tile in tiles.items()},
    }


def misaligned(picture: Picture, visibility: Visibility) -> list[Json]:
    """Return the caller's badly aligned pods. It may take seconds, so call it in a thread."""
    own = (each for each in picture.misaligned() if visibility.sees(each.pod.partition("/")[0]))
    return [msgspec.to_builtins(each) for each in own]


def _seen(tile: Tile, label: str, visibility: Visibility) -> tuple[object, ...]:
    """Return a tile as `map.js` unpacks it."""
    stocks, pods = tile.stocks, tile.pods
    if visibility.namespaces is not None:
        pods = {team: count for team, count in pods.items() if visibility.sees(team)}
        stocks = tuple(
            stock._replace(runs=joined((visibility.owner(o), count) for o, count in stock.runs))
            for stock in stocks
        )
    gone = [(name, visibility.owner(owner)) for name, owner in tile.unpublished]
    state = tile.standing, tile.is_reserved, tile.labels.get(label)
    return *state, stocks, gone, tile.cpus_used, tile.cpus, list(pods.items())
