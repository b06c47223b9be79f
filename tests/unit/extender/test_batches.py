import anyio
import pytest

from moorage_scheduler_extender.ledger import CommandBatcher


@pytest.mark.anyio
async def test_a_stream_of_commands_leaves_in_its_order_and_in_few_batches():
    batcher, left, joined = CommandBatcher(), [], 0

    async def send(number):
        await batcher.join()
        left.append((number, joined))

    async with anyio.create_task_group() as running:
        running.start_soon(batcher.run)
        async with anyio.create_task_group() as senders:
            for joined in range(500):
                senders.start_soon(send, joined)
                await anyio.lowlevel.checkpoint()
        running.cancel_scope.cancel()

    assert [number for number, _ in left] == list(range(500))
    assert len({moment for _, moment in left}) < 50
