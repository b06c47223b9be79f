"""Counts the commands that the allocator has yet to answer against those who sent them.

A request's seat is free once its caller has gone, but its command is still to be decided. So a
sender's next command waits here, where it is dropped if its own caller goes too.
"""

import asyncio
from collections import defaultdict

import anyio

from moorage_store.errors import Unavailable

MAX_ABANDONED_WRITES = 16
MAX_QUESTIONS = 2
_FORGET_SECONDS = 15  # from when the caller went; a question is lost with the leader that had it

_Account = tuple[str, bool]  # the sender, and whether it is for questions


class Unanswered:
    """Questions count from when they are sent, and writes from when their caller goes."""

    def __init__(self) -> None:
        self._accounts: dict[str, _Account] = {}  # by command
        self._counted: dict[_Account, set[str]] = defaultdict(set)
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._changed = anyio.Event()

    async def admit(self, command: str, sender: str, is_question: bool, deadline: float) -> None:
        """Wait until the sender may send a command. Raises `Unavailable` at the deadline."""
        account = sender, is_question
        limit = MAX_QUESTIONS if is_question else MAX_ABANDONED_WRITES
        while (count := len(self._counted.get(account, ()))) >= limit:
            with anyio.CancelScope(deadline=deadline) as waiting:
                await self._changed.wait()
            if waiting.cancelled_caught:
                raise Unavailable(
                    f"it was not sent, since the allocator has yet to answer {count} earlier "
                    f"{'questions' if is_question else 'writes'} of {sender}"
                )
        self._accounts[command] = account
        if is_question:
            self._counted[account].add(command)

    def abandon(self, command: str) -> None:
        """Note that nobody waits for a command any longer, whether or not it has been answered."""
        if account := self._accounts.get(command):
            self._counted[account].add(command)
            loop = asyncio.get_running_loop()
            self._timers[command] = loop.call_later(_FORGET_SECONDS, self.answered, command)

    def answered(self, command: str) -> None:
        """Stop counting a command."""
        if timer := self._timers.pop(command, None):
            timer.cancel()
        account = self._accounts.pop(command, None)
        if account and command in self._counted.get(account, ()):
            self._counted[account].remove(command)
            if not self._counted[account]:
                del self._counted[account]
            self._changed.set()
            self._changed = anyio.Event()
