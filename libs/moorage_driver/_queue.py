"""Work for a few workers: an item is never with two at once, and one that fails backs off."""

import math
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from moorage_service import workqueue

T = TypeVar("T", bound=Hashable)

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 30.0


class Queue(Generic[T]):
    def __init__(self, name: str) -> None:
        self._name = name
        self._send, self._receive = anyio.create_memory_object_stream[T](math.inf)
        self._due: set[T] = set()
        self._busy: set[T] = set()  # with a worker, or resting after a failure
        self._pauses: dict[T, float] = {}
        workqueue.DEPTH.labels(name).set_function(lambda: len(self._due))

    def add(self, item: T) -> None:
        if item not in self._due:
            self._due.add(item)
            workqueue.ADDS.labels(self._name).inc()
            if item not in self._busy:
                self._send.send_nowait(item)

    async def serve(self, work: Callable[[T], Awaitable[bool]], workers: int) -> None:
        """Pass the items to `work` until cancelled. It tells whether it has succeeded."""
        with self._send, self._receive:
            async with anyio.create_task_group() as tasks:
                for _ in range(workers):
                    tasks.start_soon(self._work, work, tasks)

    async def _work(self, work: Callable[[T], Awaitable[bool]], tasks: TaskGroup) -> None:
        async for item in self._receive:
            self._due.remove(item)
            self._busy.add(item)
            if await work(item):
                self._pauses.pop(item, None)
                self._release(item)
            else:
                workqueue.RETRIES.labels(self._name).inc()
                self._due.add(item)
                tasks.start_soon(self._rest, item)

    async def _rest(self, item: T) -> None:
        pause = self._pauses.get(item, _FIRST_PAUSE)
        self._pauses[item] = min(2 * pause, _LONGEST_PAUSE)
        await anyio.sleep(pause)
        self._release(item)

    def _release(self, item: T) -> None:
        self._busy.remove(item)
        if item in self._due:
            self._send.send_nowait(item)
