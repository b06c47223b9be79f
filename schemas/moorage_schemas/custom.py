"""Simple custom resources, such as a driver's parameters, and their definitions."""

from moorage_schemas.meta import Condition, Json, Model, Object, Partial


class CustomObject(Object, Partial, frozen=True):
    """An object of a custom kind. All but its metadata is stored as it came."""


class DefinedNames(Model, frozen=True):
    kind: str = ""
    list_kind: str = ""
    plural: str = ""
    singular: str = ""
    short_names: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()


class Subresources(Partial, frozen=True):
    status: Json | None = None


class DefinedVersion(Partial, frozen=True):
    name: str = ""
    served: bool = False
    storage: bool = False
    subresources: Subresources = Subresources()


class Conversion(Partial, frozen=True):
    """Says how a custom kind's objects are converted between its versions."""

    strategy: str = "None"


class DefinitionSpec(Partial, frozen=True):
    group: str = ""
    names: DefinedNames = DefinedNames()
    scope: str = ""
    versions: tuple[DefinedVersion, ...] = ()
    conversion: Conversion = Conversion()


class DefinitionStatus(Partial, frozen=True):
    conditions: tuple[Condition, ...] = ()


class CustomResourceDefinition(Object, frozen=True):
    """Defines a custom kind."""

    spec: DefinitionSpec = DefinitionSpec()
    status: DefinitionStatus = DefinitionStatus()

    @property
    def defines(self) -> str:
        """Return the kind that this defines, as keys spell it."""
        return f"{self.spec.names.kind}.{self.spec.group}"
