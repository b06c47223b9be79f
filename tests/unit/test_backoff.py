import anyio
import pytest

from moorage_service.backoff import NEVER, Backoff


@pytest.fixture
def slept(monkeypatch):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(anyio, "sleep", sleep)
    return pauses


def test_pauses_double_up_to_the_longest_and_start_again_after_a_reset(slept):
    async def main():
        backoff = Backoff(1, 5, deadline=NEVER)
        for _ in range(4):
            await backoff.pause()
        backoff.reset()
        await backoff.pause()
        await backoff.pause(at_least=30)

    anyio.run(main)
    assert slept == [1, 2, 4, 5, 1, 30]


def test_no_pause_outlasts_the_deadline(slept):
    async def main():
        backoff = Backoff(100, 1000, deadline=anyio.current_time() + 150)
        await backoff.pause()
        await backoff.pause()

    with pytest.raises(TimeoutError):
        anyio.run(main)
    assert slept == [100]
