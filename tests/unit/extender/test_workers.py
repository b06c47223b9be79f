import anyio

from moorage_scheduler_extender.workers import Workers
from tests.support import virtual_time


def test_a_bind_call_that_outlives_the_workers_leaves_its_work_to_the_next_extender():
    async def main():
        with anyio.CancelScope() as extender:
            async with anyio.create_task_group() as tasks:
                workers = Workers(tasks, "settle", lambda _: anyio.sleep_forever())
                workers.start("running")
                extender.cancel()
        workers.start("late")
        assert "late" not in workers

    virtual_time.run(main)
