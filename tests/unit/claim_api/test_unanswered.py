"""A sender's unanswered commands hold back its next ones, and nobody else's."""

import anyio
import pytest

from moorage_claim_api.unanswered import MAX_ABANDONED_WRITES, MAX_QUESTIONS, Unanswered
from moorage_store.errors import Unavailable
from tests.support import virtual_time


async def is_admitted(unanswered, sender, is_question, seconds=1):
    try:
        await unanswered.admit("next", sender, is_question, anyio.current_time() + seconds)
    except Unavailable:
        return False
    unanswered.answered("next")
    return True


@pytest.mark.parametrize(
    ("is_question", "limit"), [(True, MAX_QUESTIONS), (False, MAX_ABANDONED_WRITES)]
)
def test_commands_count_until_they_are_answered_or_forgotten(is_question, limit):
    async def main():
        unanswered = Unanswered()
        for number in range(limit):
            await unanswered.admit(str(number), "viewer", is_question, 0)
        assert await is_admitted(unanswered, "viewer", is_question) != is_question
        for number in range(limit):
            unanswered.abandon(str(number))
        assert not await is_admitted(unanswered, "viewer", is_question)
        assert await is_admitted(unanswered, "viewer", not is_question)
        assert await is_admitted(unanswered, "another", is_question)
        assert await is_admitted(unanswered, "viewer", is_question, seconds=20)

    virtual_time.run(main)
