"""The volumes of a pod, in the few fields that Moorage reads."""

from moorage_schemas.meta import Partial


class VolumeResources(Partial, frozen=True):
    claims: tuple[Partial, ...] = ()


class VolumeClaimSpec(Partial, frozen=True):
    resources: VolumeResources = VolumeResources()


class VolumeClaimTemplate(Partial, frozen=True):
    spec: VolumeClaimSpec = VolumeClaimSpec()


class EphemeralVolume(Partial, frozen=True):
    volume_claim_template: VolumeClaimTemplate = VolumeClaimTemplate()


class Volume(Partial, frozen=True):
    """One entry of a pod's `volumes`."""

    name: str = ""
    persistent_volume_claim: Partial | None = None
    ephemeral: EphemeralVolume | None = None
