"""The fleet's map, its totals and its waiting pods, as the page takes them."""

import heapq
from collections import Counter

from moorage_claim_api.console.picture import Picture, Tile
from moorage_claim_api.console.sight import Sight
from moorage_schemas._meta import Json

MAX_WAITING = 100


def fleet(picture: Picture, known_revision: str, sight: Sight) -> Json:
    is_whole, names = picture.tiles_since(known_revision)
    devices: Counter[str] = Counter()
    for owner, count in (+picture.devices).items():
        devices[sight.owner(owner)] += count
    waiting = [
        (pod.since, key) for key, pod in picture.waiting.items() if sight.sees(key.namespace)
    ]
    return {
        "revision": picture.revision,
        "isWhole": is_whole,
        "tiles": {name: _seen(picture, name, sight) for name in names},
        "devices": list(devices.items()),
        "podsPlaced": sight.count(picture.placed),
        "podsWaiting": len(waiting),
        "waiting": [
            {
                "namespace": key.namespace,
                "name": key.name,
                "since": since,
                "explanation": sight.text(picture.waiting[key].explanation),
            }
            for since, key in heapq.nsmallest(MAX_WAITING, waiting)
        ],
    }


def _seen(picture: Picture, node: str, sight: Sight) -> Tile | None:
    tile = picture.tile(node)
    if tile is None or sight.namespaces is None:
        return tile
    runs = tuple((sight.owner(owner), count) for owner, count in tile.runs)
    return tile._replace(runs=runs, pods=sight.count(picture.pods_on.get(node, ())))
