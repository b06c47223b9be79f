"""The verbs create, update, patch and delete."""

from typing import Literal, cast

import anyio
import msgspec
from aiohttp import web
from msgspec import Raw, Struct

from moorage_claim_api import bodies, lists, patches, responses
from moorage_claim_api.call import Call
from moorage_claim_api.commander import Commander, Outcome
from moorage_claim_api.reading import Cursor, Reading
from moorage_objects import refusals, versions
from moorage_objects.admission import Admitted, UnknownFields, admit
from moorage_objects.refusals import Refused
from moorage_schemas.commands import Action, Create, Delete, Update
from moorage_schemas.meta import Json, Key

_ANSWERED_WITH_STATUS = ("ConfigMap", "Event", "Node")  # when deleted; clients expect just that
_DELETIONS_AT_ONCE = 200
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class _Preconditions(Struct, rename="camel"):
    uid: str | None = None
    resource_version: str | None = None


class _DeleteOptions(Struct, rename="camel"):
    preconditions: _Preconditions | None = None
    propagation_policy: Literal["Background", "Foreground", "Orphan"] | None = None
    orphan_dependents: bool | None = None
    dry_run: tuple[Literal["All"], ...] | None = None


class Writes:
    """Checks each write, and sends it to the allocator as a command."""

    def __init__(self, commander: Commander, reading: Reading) -> None:
        self._commander = commander
        self._reading = reading

    async def create(self, call: Call) -> web.Response:
        """Answer a request to create an object."""
        admitted = _admit(call, await bodies.read_object(call.request))
        outcome = await self._submit(call, Create(admitted.key, _raw(admitted)))
        return responses.json_response(
            responses.in_version(call, outcome.body), 201, admitted.warnings
        )

    async def update(self, call: Call) -> web.Response:
        """Answer a request to replace an object or its status."""
        return await self._replace(call, await bodies.read_object(call.request))

    async def patch(self, call: Call) -> web.Response:
        """Answer a request to patch an object or its status."""
        media_type = call.request.content_type
        if media_type.startswith("application/apply-patch"):
            raise bodies.unsupported_media_type(
                "server-side apply is not served: apply without it, by passing "
                "--server-side=false to kubectl or Helm"
            )
        if media_type not in (
            known := (patches.JSON_PATCH, patches.MERGE_PATCH, patches.STRATEGIC_PATCH)
        ):
            raise bodies.unsupported_media_type(f"a patch must be one of {', '.join(known)}")
        patch = await bodies.read_value(call.request)
        while True:
            stored = msgspec.json.decode(await lists.stored(call, self._reading))
            read = stored["metadata"]["resourceVersion"]
            document = patches.patched(
                versions.from_stored(stored, call.kind, call.version), patch, media_type
            )
            metadata = document.get("metadata")
            if isinstance(metadata, dict):
                if _names_its_dump(metadata, stored["metadata"]):
                    metadata |= {"uid": stored["metadata"]["uid"], "resourceVersion": read}
                metadata["resourceVersion"] = metadata.get("resourceVersion") or read
            try:
                return await self._replace(call, document)
            except Refused as error:
                # Someone else wrote in between. Only a patch that names a version minds that.
                if error.refusal.code != 409 or not await self._has_moved(call.key, read):
                    raise
                if document["metadata"]["resourceVersion"] != read:
                    raise

    async def delete(self, call: Call) -> web.Response:
        """Answer a request to delete an object."""
        if versions.is_managed(call.kind, call.version):
            await lists.stored(call, self._reading)
        outcome = await self._delete(
            call, call.key, _delete_options(call, await bodies.read_value(call.request))
        )
        if outcome.deleted and call.kind.name in _ANSWERED_WITH_STATUS:
            uid = msgspec.json.decode(outcome.body)["metadata"]["uid"]
            details = {"name": call.name, "kind": call.kind.plural, "uid": uid}
            return responses.json_response(responses.status("Success", 200, details))
        return responses.json_response(responses.in_version(call, outcome.body))

    async def evict(self, call: Call) -> web.Response:
        """Answer an eviction by deleting the pod, since there are no disruption budgets here."""
        eviction = await bodies.read_object(call.request)
        await self._delete(call, call.key, _delete_options(call, eviction.get("deleteOptions")))
        return responses.json_response(responses.status("Success", 201, {}), 201)

    async def delete_collection(self, call: Call) -> web.Response:
        """Answer a request to delete all objects that match its selectors."""
        options = _delete_options(call, await bodies.read_value(call.request))
        found = self._reading.scan(lists.selection_of(call), Cursor(await self._reading.seq()))
        keys = [Key(call.kind.name, at.namespace, at.name) async for at, _ in found if at.name]

        async def delete(key: Key) -> None:
            try:
                await self._delete(call, key, options)
            except Refused as error:
                if error.refusal.code != 404:
                    raise

        for start in range(0, len(keys), _DELETIONS_AT_ONCE):
            async with anyio.create_task_group() as tasks:
                for key in keys[start : start + _DELETIONS_AT_ONCE]:
                    tasks.start_soon(delete, key)
        return responses.json_response(responses.status("Success", 200, {}))

    async def _replace(self, call: Call, document: Json) -> web.Response:
        admitted = _admit(call, document)
        if admitted.key != call.key:
            names = f"({admitted.key.name}) does not match the name on the URL ({call.name})"
            raise refusals.bad_request(f"the name of the object {names}")
        outcome = await self._submit(
            call, Update(call.key, _raw(admitted), call.subresource == "status")
        )
        return responses.json_response(
            responses.in_version(call, outcome.body), 200, admitted.warnings
        )

    async def _delete(self, call: Call, key: Key, options: _DeleteOptions) -> Outcome:
        wanted = options.preconditions or _Preconditions()
        propagation = "Orphan" if options.orphan_dependents else options.propagation_policy
        action = Delete(
            key, propagation or "Background", wanted.uid or "", wanted.resource_version or ""
        )
        return await self._submit(call, action, dry_run=bool(options.dry_run))

    async def _submit(self, call: Call, action: Action, *, dry_run: bool = False) -> Outcome:
        dry_run |= bool(call.choice("dryRun", "", "All"))
        return await self._commander.submit(action, call.user.name, call.deadline, dry_run=dry_run)

    async def _has_moved(self, key: Key, version: str) -> bool:
        current: str = msgspec.json.decode(await self._reading.get(key))["metadata"][
            "resourceVersion"
        ]
        return current != version


def _admit(call: Call, document: Json) -> Admitted:
    expected = {
        "kind": call.kind.name_in(call.version),
        "apiVersion": call.kind.api_version(call.version),
    }
    for field, value in expected.items():
        if document.get(field) not in (None, "", value):
            raise refusals.bad_request(
                f"the {field} in the body is {document[field]!r}, not {value}"
            )
    unknown = cast(UnknownFields, call.choice("fieldValidation", "Warn", "Strict", "Ignore"))
    # An object that came from a file may lack its owner's uid, and must stay editable.
    admitted = admit(
        document, call.kind, call.version, call.namespace, unknown, from_file=bool(call.name)
    )
    if admitted.key.namespace != call.namespace:
        raise refusals.bad_request(
            "the namespace of the object does not match the namespace on the URL"
        )
    return admitted


def _names_its_dump(patched: Json, stored: Json) -> bool:
    """Tell whether a dump from another cluster is being applied again.

    Its uid and version were replaced when it was first applied, so they are no preconditions.
    """
    uid, applied = patched.get("uid"), stored.get("annotations", {}).get(_LAST_APPLIED, "")
    return bool(uid) and uid != stored["uid"] and f'"uid":"{uid}"' in applied


def _raw(admitted: Admitted) -> Raw:
    return Raw(msgspec.json.encode(admitted.document))


def _delete_options(call: Call, given: object) -> _DeleteOptions:
    try:
        options = msgspec.convert(given or {}, _DeleteOptions)
        if policy := call.text("propagationPolicy"):
            options.propagation_policy = msgspec.convert(
                {"propagationPolicy": policy}, _DeleteOptions
            ).propagation_policy
    except msgspec.ValidationError as error:
        raise refusals.bad_request(f"the DeleteOptions are not valid: {error}") from None
    options.orphan_dependents = options.orphan_dependents or call.flag("orphanDependents")
    return options
