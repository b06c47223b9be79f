"""The fleet's map, its totals and its waiting pods, as the page takes them."""

import heapq
from collections import Counter

from moorage_claim_api.console.picture import Picture, Tile
from moorage_claim_api.console.visibility import Visibility
from moorage_schemas.meta import Json

MAX_WAITING = 100


def fleet(picture: Picture, known_revision: str, visibility: Visibility) -> Json:
    """Return the fleet as one caller may see it, with the tiles changed since `known_revision`."""
    is_whole, names = picture.tiles_since(known_revision)
    devices: Counter[str] = Counter()
    for owner, count in (+picture.devices).items():
        devices[visibility.owner(owner)] += count
    waiting = [
        (pod.since, key) for key, pod in picture.waiting.items() if visibility.sees(key.namespace)
    ]
    return {
        "revision": picture.revision,
        "isWhole": is_whole,
        "tiles": {name: _seen(picture, name, visibility) for name in names},
        "devices": list(devices.items()),
        "podsPlaced": visibility.count(picture.placed),
        "podsWaiting": len(waiting),
        "waiting": [
            {
                "namespace": key.namespace,
                "name": key.name,
                "since": since,
                "explanation": visibility.text(picture.waiting[key].explanation),
            }
            for since, key in heapq.nsmallest(MAX_WAITING, waiting)
        ],
    }


def _seen(picture: Picture, node: str, visibility: Visibility) -> Tile | None:
    tile = picture.tile(node)
    if tile is None or visibility.namespaces is None:
        return tile
    runs = tuple((visibility.owner(owner), count) for owner, count in tile.runs)
    return tile._replace(runs=runs, pods=visibility.count(picture.pods_on.get(node, ())))
