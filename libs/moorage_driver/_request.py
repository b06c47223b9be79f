"""What a driver's controller is given, and what it gives back."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import anyio
from msgspec import Struct

from moorage_client import Conflict, NotFound, Object
from moorage_driver._errors import DriverError


class Request(Struct, frozen=True, kw_only=True):
    """A driver-managed claim that is to be allocated."""

    namespace: str
    name: str
    uid: str
    class_name: str
    parameters: Any
    """What `claim_parameters` made of the claim's `parametersRef`."""
    class_parameters: Any


class Allocation(Struct, frozen=True, kw_only=True):
    resource_handle: str = ""
    """Any text up to 16 KiB. The node side gets it."""
    nodes: Sequence[str] | Object | None = None
    """Where it can be used: on nodes of these names, on those of a NodeSelector, or on all."""
    shareable: bool = False

    def _names(self) -> Sequence[str] | None:
        if self.nodes is None or isinstance(self.nodes, Mapping):
            return None
        return [self.nodes] if isinstance(self.nodes, str) else self.nodes

    def _leaves_out(self, node: str) -> bool:
        return (names := self._names()) is not None and node not in names

    def _status(self) -> Object:
        selector = self.nodes
        if (names := self._names()) is not None:
            fields = (
                {"key": "metadata.name", "operator": "In", "values": [name]} for name in names
            )
            selector = {"nodeSelectorTerms": [{"matchFields": [field]} for field in fields]}
        return {
            "resourceHandle": self.resource_handle,
            "availableOnNodes": selector,
            "shareable": self.shareable,
        }

    @classmethod
    def _of(cls, status: Object) -> Self:
        handle, shareable = status.get("resourceHandle", ""), bool(status.get("shareable"))
        allocation = cls(
            resource_handle=handle, nodes=status.get("availableOnNodes"), shareable=shareable
        )
        terms = status.get("availableOnNodes", {}).get("nodeSelectorTerms", ())
        names = [
            name
            for t in terms
            for field in t.get("matchFields", ())
            for name in field.get("values", ())
        ]
        by_name = cls(resource_handle=handle, nodes=names, shareable=shareable)
        return by_name if by_name._status() == allocation._status() else allocation


class Driver(Struct, frozen=True):
    """The author's functions."""

    name: str
    allocate: Callable[[Request, str | None], Awaitable[Allocation]]
    deallocate: Callable[[str], Awaitable[None]]
    unsuitable_nodes: (
        Callable[[Sequence[Request], Sequence[str]], Awaitable[Collection[str]]] | None
    )
    claim_parameters: Callable[[Object | None], Any]
    class_parameters: Callable[[Object | None], Any]
    timeout: float

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Around a call to the author, whose errors must not be taken for the kit's stale reads."""
        with anyio.move_on_after(self.timeout) as scope:
            try:
                yield
            except (Conflict, NotFound) as error:
                raise DriverError(str(error)) from error
        if scope.cancelled_caught:
            raise DriverError(f"no answer within {self.timeout:g} s")
