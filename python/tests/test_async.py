import asyncio

import pytest
from conftest import Sleeper, eventually, listed

from sandtree import AsyncSandbox, Sandbox


def test_it_has_all_that_a_sandbox_has():
    assert {name for name in vars(Sandbox) if not name.startswith("_")} <= set(dir(AsyncSandbox))


async def test_forks_work_side_by_side(project):
    async with AsyncSandbox(".") as box:
        forks = await asyncio.gather(*(box.fork() for _ in range(12)))
        # Each ends only once all have started.
        await box.exec("mkdir /tmp/in")
        waiting = "touch /tmp/in/$$; until [ $(ls /tmp/in | wc -l) = 40 ]; do sleep 0.2; done"
        await asyncio.gather(*(box.exec(waiting, parallel=True, timeout=120, check=True) for _ in range(40)))
        await asyncio.gather(*(fork.write(fork.name, "x") for fork in forks))
        await asyncio.gather(*(fork.merge() for fork in forks))
        assert len((await box.merge()).changes) == 12
    assert len(list(project.glob("job-*"))) == 12 and not listed()


async def test_to_cancel_a_call_kills_its_command(project):
    box, sleeper = await AsyncSandbox("."), Sleeper()
    call = asyncio.create_task(box.exec(sleeper))
    await asyncio.to_thread(eventually, sleeper.is_running)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    eventually(lambda: not sleeper.is_running())
    async with box.fork() as fork, fork.stream(f"echo up; {sleeper}") as stream:
        assert (await anext(stream)).text == "up\n"
        eventually(sleeper.is_running)
    eventually(lambda: not sleeper.is_running())
    assert (await (await box.start("echo later")).wait()).stdout == "later\n"
    await box.close()
