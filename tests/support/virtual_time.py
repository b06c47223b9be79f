"""An event loop whose clock jumps to the next timer, so that no test waits for one."""

import asyncio
import selectors

import anyio


class _Selector(selectors.DefaultSelector):
    time = 1.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another"
        self.time += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.time


def run(main):
    return anyio.run(main, backend_options={"loop_factory": _Loop})
