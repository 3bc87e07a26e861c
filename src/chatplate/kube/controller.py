"""Watches one namespace with kopf, and hands each Model that may have changed to the reconciler."""

import asyncio
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, cast

import httpx2
import kopf
from lightkube import AsyncClient
from lightkube.resources.core_v1 import ConfigMap

from chatplate.errors import SourceError
from chatplate.kube.desired import Translator
from chatplate.kube.policy import Policy
from chatplate.kube.reconciler import KUBEAIS, OURS, Body, Reconciler, remember
from chatplate.manifests import GROUP, KUBEAI_GROUP
from chatplate.sources.configmap import cluster

_WORKERS = 8
_RETRY_SECONDS = 1.0
_log = logging.getLogger("chatplate")


class Controller:
    def __init__(self, client: AsyncClient, policy: Policy, poll_seconds: float) -> None:
        self._client = client
        self._poll_seconds = poll_seconds
        self._configmaps: dict[str, Body] = {}
        self._reconciler = Reconciler(client, Translator(policy, self._configmap_data, poll_seconds / 2))
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._waiting: set[str] = set()
        self._running: set[str] = set()
        self._failing: set[str] = set()

    def _configmap_data(self, name: str) -> Body | None:
        found = self._configmaps.get(name)
        return found and (found.get("data") or {})

    def _enqueue(self, name: str) -> None:
        """One worker at a time has a name. If it is asked for meanwhile, that worker queues it again."""
        if name not in self._waiting and name in self._reconciler.models:
            self._waiting.add(name)
            if name not in self._running:
                self._queue.put_nowait(name)

    def _enqueue_users(self, uses: Callable[[str], bool]) -> None:
        for name, body in self._reconciler.models.items():
            spec = body.get("spec") or {}
            if uses(str(spec.get("chatTemplateURL") or (spec.get("fixTemplate") and spec.get("url")) or "")):
                self._enqueue(name)

    async def _work(self) -> None:
        while True:
            name = await self._queue.get()
            self._waiting.discard(name)
            self._running.add(name)
            try:
                if not await self._reconciler.reconcile(name):
                    self._failing.add(name)
            except Exception as error:
                _log.warning("Model %s will be tried again: %s", name, error or type(error).__name__)
                asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._enqueue, name)
            self._running.discard(name)
            if name in self._waiting:
                self._queue.put_nowait(name)

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(self._poll_seconds)
            self._enqueue_users(lambda url: url.startswith(("s3://", "hf://")))
            while self._failing:
                self._enqueue(self._failing.pop())

    def _watch(
        self, registry: kopf.OperatorRegistry, resource: Sequence[str], objects: dict[str, Body]
    ) -> None:
        """kopf's other handlers copy each spec into an annotation, which a large one overflows."""

        async def seen(event: Any, **_: Any) -> None:
            body, name = event["object"], event["object"]["metadata"]["name"]
            before = objects.get(name)
            if event["type"] != "DELETED":
                remember(objects, body)
            elif before and before["metadata"]["uid"] == body["metadata"]["uid"]:
                del objects[name]
                self._reconciler.working.pop(body["metadata"]["uid"], None)
            if objects is self._configmaps:
                self._enqueue_users(lambda url: f"{url}/".startswith(f"cm://{name}/"))
            elif objects.get(name) != before:  # else it is the echo of our own write
                self._enqueue(name)

        kopf.on.event(*resource, id=resource[-1], registry=registry)(seen)

    async def run(self) -> None:
        registry, reconciler = kopf.OperatorRegistry(), self._reconciler
        watched = (
            (ConfigMap, ("", "v1", "configmaps"), self._configmaps),
            (KUBEAIS, (KUBEAI_GROUP, "v1", "models"), reconciler.children),
            (OURS, (GROUP, "v1", "chatmodels"), reconciler.models),
        )
        for kind, resource, objects in watched:
            # All are listed before any is reconciled, so that nothing is taken for missing.
            try:
                async for item in self._client.list(kind):
                    remember(objects, cast(Any, item).to_dict())
            except httpx2.HTTPError as error:
                raise SourceError(
                    f"cannot list {resource[2]}: {error}; are the CRDs and the Role applied?"
                ) from None
            self._watch(registry, resource, objects)
        kopf.on.login(registry=registry)(_login)
        for name in reconciler.models:
            self._enqueue(name)
        tasks = [asyncio.create_task(job) for job in (self._poll(), *(self._work() for _ in range(_WORKERS)))]
        _log.info("watching the namespace %s", self._client.namespace)
        await kopf.operator(
            registry=registry, settings=_settings(), namespaces=[self._client.namespace], standalone=True
        )
        for task in tasks:
            task.cancel()


def _login(**context: Any) -> Any:
    """The same cluster as `cluster()` chooses."""
    in_pod = None if os.environ.get("KUBECONFIG") else kopf.login_with_service_account(**context)
    return in_pod or kopf.login_with_kubeconfig(**context)


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # a namespaced Role may not list CRDs or namespaces
    settings.posting.enabled = False
    settings.watching.server_timeout = 300
    return settings


async def control(namespace: str | None, allowed: Sequence[str], poll_seconds: float) -> None:
    policy = Policy(allowed)
    await Controller(AsyncClient(cluster(), namespace=namespace), policy, poll_seconds).run()
