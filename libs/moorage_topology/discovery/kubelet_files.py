"""The kubelet's own files: its configuration, and the state of its CPU and memory managers."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from moorage_topology.kubelet.policy_options import option_attributes
from moorage_topology.nrt import (
    CPU_MANAGER,
    CPU_OPTION,
    MEMORY_MANAGER,
    TOPOLOGY_OPTION,
    Managers,
    Scope,
    TopologyPolicy,
)

_Choice = TypeVar("_Choice", TopologyPolicy, Scope)
_Options = dict[str, str | bool | int | None]


class UnreadableConfig(Exception):
    """A file of the kubelet's configuration is missing, or is not one."""


class _State(Struct, rename="camel"):
    policy_name: str = ""
    data: str = ""  # the state itself, as JSON. The fields beside it are for older kubelets


class _Config(Struct, rename="camel"):
    """The managers' settings in one file. A null in a drop-in undoes what earlier files said."""

    kind: str = ""
    cpu_manager_policy: str | None = None
    memory_manager_policy: str | None = None
    topology_manager_policy: str | None = None
    topology_manager_scope: str | None = None
    cpu_manager_policy_options: _Options | None = None
    topology_manager_policy_options: _Options | None = None


def policy_name(state: bytes) -> str:
    """Return the policy in a manager's state file. Raises `msgspec.DecodeError`."""
    outer = msgspec.json.decode(state, type=_State)
    return (msgspec.json.decode(outer.data, type=_State) if outer.data else outer).policy_name


class KubeletConfig(Struct, frozen=True):
    """Where the managers' settings come from. As for the kubelet, flags override the files."""

    paths: tuple[Path, ...] = ()  # files, and folders of drop-ins; later ones override
    policy: TopologyPolicy | None = None
    scope: Scope | None = None
    cpu_options: Mapping[str, str] | None = None
    topology_options: Mapping[str, str] | None = None

    @property
    def tells_options(self) -> bool:
        """Tell whether the policy options are known at all, be it only that none is on."""
        return bool(self.paths) or (self.cpu_options, self.topology_options) != (None, None)

    def read(self) -> Managers:
        """Return the settings as the files have them now. Raises `UnreadableConfig`."""
        config = self._merged()
        policy = self.policy or _choice(
            config.topology_manager_policy, TopologyPolicy.NONE, "Policy"
        )
        scope = self.scope or _choice(config.topology_manager_scope, Scope.CONTAINER, "Scope")
        attributes = {
            CPU_MANAGER: config.cpu_manager_policy or "",
            MEMORY_MANAGER: config.memory_manager_policy or "",
        }
        for prefix, flagged, configured in (
            (CPU_OPTION, self.cpu_options, config.cpu_manager_policy_options),
            (TOPOLOGY_OPTION, self.topology_options, config.topology_manager_policy_options),
        ):
            options = (configured or {}) if flagged is None else flagged
            given = {name: str(value) for name, value in options.items() if value is not None}
            attributes |= option_attributes(prefix, given)
        return Managers(policy, scope, tuple(item for item in attributes.items() if item[1]))

    def _merged(self) -> _Config:
        merged: dict[str, object] = {}
        for file in self._files():
            for name, value in _fields(file).items():
                old = merged.get(name)
                if isinstance(old, dict) and isinstance(value, dict):
                    merged[name] = old | value
                else:
                    merged[name] = value
        return msgspec.convert(merged, _Config)

    def _files(self) -> Iterator[Path]:
        for path in self.paths:
            if path.is_dir():
                yield from sorted(file for file in path.rglob("*.conf") if not file.is_dir())
            else:
                yield path


def _choice(text: str | None, default: _Choice, what: str) -> _Choice:
    try:
        return type(default)(text or default)
    except ValueError:
        problem = f"{text!r} is not a valid {what}"
        raise UnreadableConfig(f"in the kubelet's configuration, {problem}") from None


def _fields(file: Path) -> dict[str, object]:
    try:
        data = file.read_bytes()
        try:
            fields = msgspec.json.decode(data, type=dict[str, object])
        except msgspec.DecodeError:  # YAML would not do for both: it refuses JSON's tabs
            fields = msgspec.yaml.decode(data, type=dict[str, object])
        kind = msgspec.convert(fields, _Config).kind
    except OSError as error:
        raise UnreadableConfig(f"cannot read {file}: {error.strerror}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise UnreadableConfig(f"cannot read {file}: {' '.join(str(error).split())}") from None
    if kind != "KubeletConfiguration":
        raise UnreadableConfig(f"{file} is not a KubeletConfiguration")
    return fields
