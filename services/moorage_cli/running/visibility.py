"""The variables by which CUDA and ROCm show a command its own GPUs and no others.

Every one is always set, since a value that the command inherited would mean other cards.
"""

from collections.abc import Sequence

from moorage_topology.gpus import AMD, NVIDIA, Gpu


def variables(claimed: Sequence[Gpu]) -> dict[str, str]:
    """Return the variables for these cards. An empty one shows no card; an unset one, all."""
    cards = sorted(claimed, key=lambda card: card.index)
    nvidia = _names([card for card in cards if card.vendor == NVIDIA])
    amd = _names([card for card in cards if card.vendor == AMD])
    # HIP and OpenCL count among the cards that ROCr has left. HIP would else read CUDA's list.
    left = ",".join(map(str, range(len(amd))))
    return {
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # by default, CUDA counts the fastest card first
        "CUDA_VISIBLE_DEVICES": ",".join(nvidia),
        "ROCR_VISIBLE_DEVICES": ",".join(amd),
        "HIP_VISIBLE_DEVICES": left,
        "GPU_DEVICE_ORDINAL": left,
    }


def _names(cards: Sequence[Gpu]) -> list[str]:
    """Return the cards' UUIDs, or the indexes of all if one has none."""
    if all(card.uuid for card in cards):
        return [card.uuid for card in cards]
    return [str(card.index + part) for card in cards for part in range(card.partitions)]
