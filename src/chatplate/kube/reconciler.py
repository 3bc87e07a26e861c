"""Brings one Model's child and status up to date, and writes nothing if they are."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from lightkube import ApiError, AsyncClient
from lightkube.generic_resource import create_namespaced_resource
from lightkube.resources.core_v1 import Event
from lightkube.types import PatchType

from chatplate.conversion.kubeai import Translation
from chatplate.errors import Error
from chatplate.kube.desired import Translator
from chatplate.manifests import GROUP, KUBEAI_GROUP

type Body = Mapping[str, Any]

OURS = create_namespaced_resource(GROUP, "v1", "Model", "chatmodels")
KUBEAIS = create_namespaced_resource(KUBEAI_GROUP, "v1", "Model", "models")
_MANAGER = "chatplate"
_APPLIED = f"{GROUP}/applied"
_LONGEST_MESSAGE = 1000
_log = logging.getLogger("chatplate")


class _Failure(Exception):
    def __init__(self, reason: str, message: str) -> None:
        self.reason = reason
        self.message = message[:_LONGEST_MESSAGE]


class Reconciler:
    def __init__(self, client: AsyncClient, translator: Translator) -> None:
        self._client = client
        self._translator = translator
        # The latest of each object that has been seen, by name.
        self.models: dict[str, Body] = {}
        self.children: dict[str, Body] = {}
        self.working: dict[str, Body] = {}  # the last child that KubeAI accepted, by its owner's uid

    async def reconcile(self, name: str) -> bool:
        """Whether the Model is ready. Raises if the API server could not be reached."""
        body = self.models.get(name)
        if body is None or body["metadata"].get("deletionTimestamp"):
            return True
        status = dict(body.get("status") or {})
        try:
            done = await self._translate(body)
            await self._apply(body, done)
        except _Failure as failure:
            condition = {"status": "False", "reason": failure.reason, "message": failure.message}
            await self._restore(body)
        else:
            losses = [str(outcome) for outcome in done.declared.proof if outcome.status != "exact"]
            status["template"] = {
                "origin": done.declared.origin or "the model's own",
                "sha256": done.sha256,
                "notes": [note[:_LONGEST_MESSAGE] for note in (*done.declared.notes, *losses)],
            }
            condition = {"status": "True", "reason": "Applied", "message": "KubeAI's Model is up to date"}
        await self._report(body, status, condition)
        return condition["status"] == "True"

    async def _translate(self, body: Body) -> Translation:
        try:
            return await asyncio.to_thread(self._translator.translate, body)
        except Error as error:
            raise _Failure("InvalidTemplate", str(error)) from None

    async def _apply(self, body: Body, done: Translation) -> None:
        metadata = body["metadata"]
        kept = {
            key: text for key, text in (metadata.get("annotations") or {}).items() if "kubectl." not in key
        }
        owner = {key: body[key] for key in ("apiVersion", "kind")} | {
            key: metadata[key] for key in ("name", "uid")
        }
        wanted = {
            "name": metadata["name"],
            "labels": metadata.get("labels") or {},
            "annotations": kept,
            "ownerReferences": [{**owner, "controller": True}],
        }
        # The hash shows when a field has been taken out, which comparing what is left cannot.
        kept[_APPLIED] = hashlib.sha256(json.dumps([wanted, done.spec], sort_keys=True).encode()).hexdigest()
        await self._write(body, {"metadata": wanted, "spec": done.spec})

    async def _restore(self, body: Body) -> None:
        """While the template is broken, a child that is deleted comes back as it last was."""
        if (last := self.working.get(body["metadata"]["uid"])) and body["metadata"][
            "name"
        ] not in self.children:
            with suppress(_Failure):
                await self._write(body, last)

    async def _write(self, body: Body, desired: Body) -> None:
        name, uid = body["metadata"]["name"], body["metadata"]["uid"]
        child = self.children.get(name)
        if child and uid not in (
            owner.get("uid") for owner in child["metadata"].get("ownerReferences") or ()
        ):
            raise _Failure(
                "NotOwned", f"a KubeAI Model named {name} exists, and is not this one's: it is left alone"
            )
        if not (child and _holds(child, desired)):
            # Nothing has version 1, so a Model that someone else has just made is a conflict, not a takeover.
            guard = {"uid": child["metadata"]["uid"]} if child else {"resourceVersion": "1"}
            patch = {
                "apiVersion": f"{KUBEAI_GROUP}/v1",
                "kind": "Model",
                **desired,
                "metadata": {**desired["metadata"], **guard},
            }
            try:
                written = await self._client.patch(
                    KUBEAIS, name, patch, patch_type=PatchType.APPLY, field_manager=_MANAGER, force=True
                )
            except ApiError as error:
                if _is_passing(error):
                    raise
                raise _Failure("Rejected", f"KubeAI's Model was refused: {error.status.message}") from None
            remember(self.children, written)
        self.working[uid] = desired

    async def _report(self, body: Body, status: dict[str, Any], condition: dict[str, str]) -> None:
        metadata = body["metadata"]
        before: Body = next(iter(status.get("conditions") or ()), {})
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        since = before["lastTransitionTime"] if before.get("status") == condition["status"] else now
        observed = {"observedGeneration": metadata["generation"]}
        status |= {
            **observed,
            "conditions": [{"type": "Ready", **condition, **observed, "lastTransitionTime": since}],
        }
        if status == body.get("status"):
            return
        if condition["status"] == "False" and condition["message"] != before.get("message"):
            _log.error("Model %s: %s", metadata["name"], condition["message"])
            await self._client.create(_event(body, condition, now))
        patch = {"metadata": {"uid": metadata["uid"]}, "status": status}
        written = await self._client.patch(OURS.Status, metadata["name"], patch, patch_type=PatchType.MERGE)
        if metadata["name"] in self.models:
            remember(self.models, written)


def remember(objects: dict[str, Body], body: Body) -> None:
    """A watch can deliver an older version than a write has just returned."""
    metadata = {key: value for key, value in body["metadata"].items() if key != "managedFields"}
    known = objects.get(metadata["name"])
    if not known or int(known["metadata"]["resourceVersion"]) <= int(metadata["resourceVersion"]):
        objects[metadata["name"]] = {**body, "metadata": metadata}


def _holds(live: Any, desired: Any) -> bool:
    """Whether all that is desired is there. The server may have added defaults."""
    if isinstance(desired, Mapping):
        return all(
            _holds(live.get(key) if isinstance(live, Mapping) else None, item)
            for key, item in desired.items()
        )
    if isinstance(desired, list) and isinstance(live, list):
        return len(live) == len(desired) and all(map(_holds, live, desired, strict=True))
    return desired is None or bool(live == desired)


def _is_passing(error: ApiError) -> bool:
    """Apply reports a field that the schema lacks as an internal error."""
    code, message = error.status.code or 0, error.status.message or ""
    return (
        code in (409, 429)
        or (code >= 500 and "typed patch object" not in message)
        or "uid mismatch" in message
    )


def _event(body: Body, condition: dict[str, str], now: str) -> Any:
    metadata = body["metadata"]
    subject = {key: body[key] for key in ("apiVersion", "kind")}
    subject |= {key: metadata[key] for key in ("name", "namespace", "uid")}
    return Event.from_dict(
        {
            "metadata": {"generateName": f"{metadata['name'][:40]}-"},
            "involvedObject": subject,
            "type": "Warning",
            "reason": condition["reason"],
            "message": condition["message"],
            "source": {"component": _MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
        }
    )
