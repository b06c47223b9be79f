"""The kinds that are served: the built-in ones, and those that definitions add."""

from contextlib import suppress
from functools import cached_property

import msgspec

from moorage_claim_api import discovery, openapi
from moorage_claim_api.reading import Cursor, Reading
from moorage_claim_api.selectors import Selection
from moorage_objects.dialects.table import DECLARING_KINDS
from moorage_schemas.custom import CustomResourceDefinition
from moorage_schemas.kinds import KINDS, Kind, defined_by
from moorage_schemas.meta import Json
from moorage_store.errors import Unavailable


class Served:
    """The kinds that are served, given one set of CustomResourceDefinitions."""

    def __init__(self, definitions: tuple[str, ...] = ()) -> None:
        self.definitions = definitions
        views = (msgspec.json.decode(body, type=CustomResourceDefinition) for body in definitions)
        # Other projects' PodGroups need no definition here, though they may be given one.
        custom = {name: each.kind for name, each in DECLARING_KINDS.items() if each.is_served}
        custom |= {view.defines: defined_by(view) for view in views}
        self.kinds = [*KINDS.values(), *custom.values()]
        self.by_path: dict[tuple[str, str, str], Kind] = {
            (kind.group, version, kind.plural_in(version)): kind
            for kind in self.kinds
            for version in kind.versions
        }

    @cached_property
    def discovery(self) -> dict[str, Json]:
        """Return the discovery documents of these kinds, by URL path."""
        return discovery.documents(self.kinds)

    @cached_property
    def openapi(self) -> dict[str, Json]:
        """Return the OpenAPI documents of these kinds, by URL path."""
        return openapi.documents(self.kinds)


class Catalog:
    """Keeps track of which kinds are served, as definitions come and go."""

    def __init__(self, reading: Reading) -> None:
        self.built_in = self._served = Served()
        self._reading = reading

    async def current(self) -> Served:
        """Read afresh, so that a definition counts on every replica as soon as it is written."""
        selection = Selection(KINDS["CustomResourceDefinition"], "")
        found = self._reading.scan(selection, Cursor(await self._reading.seq()))
        if (definitions := tuple([body async for _, body in found])) != self._served.definitions:
            self._served = Served(definitions)
        return self._served

    async def latest_known(self) -> Served:
        """Return the served kinds, as they were last known if the read models are down.

        Without discovery, kubectl would not get as far as the real error.
        """
        with suppress(Unavailable):
            await self.current()
        return self._served
