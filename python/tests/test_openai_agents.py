import io
from pathlib import Path

import pytest
from agents import OpenAIChatCompletionsModel, RunConfig, Runner, set_tracing_disabled
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.sandbox.errors import ExecTimeoutError, WorkspaceReadNotFoundError
from agents.sandbox.snapshot import LocalSnapshotSpec
from conftest import listed
from openai import AsyncOpenAI
from scripted import model, reply, results

from sandtree import Sandbox
from sandtree.openai_agents import SandtreeClient, SandtreeOptions

set_tracing_disabled(True)


async def run(client, command, manifest=None):
    """Gives what the model has heard of its command."""

    def script(request):
        return reply(results(request)[-1] if results(request) else ("exec_command", {"cmd": command}))

    with model(script) as url:
        scripted = OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=url, api_key="none"))
        agent = SandboxAgent(name="worker", model=scripted, capabilities=[Shell()], default_manifest=manifest)
        config = RunConfig(sandbox=SandboxRunConfig(client=client), tracing_disabled=True)
        return (await Runner.run(agent, "Go", run_config=config)).final_output


async def test_an_agent_works_in_a_sandbox_that_then_goes(home):
    (home / "private").write_text("of the host")
    manifest = Manifest(entries={"notes/task.md": File(content=b"given")}, environment={"value": {"WORD": "set"}})
    heard = await run(SandtreeClient(), f"echo $(pwd; cat notes/task.md {home}/private 2>/dev/null) $WORD", manifest)
    assert "/workspace given set\n" in heard and not listed("--no-project")


async def test_given_a_sandbox_each_run_gets_a_fork_to_be_merged(project):
    with Sandbox(".") as box:
        client = SandtreeClient(box)
        await run(client, "sed -i s/1/one/ a")
        assert "1\n2\n" in await run(client, "cat a; echo two >d/b")
        for fork in client.sandboxes.values():
            await fork.merge()
        assert box.exec("cat a d/b").stdout == "one\n2\n3\ntwo\n"
    assert (project / "a").read_text() == "1\n2\n3\n"


async def test_a_session_is_resumed_from_its_snapshot_with_its_policy(tmp_path):
    client, options = SandtreeClient(), SandtreeOptions(policy={"env": {"OWN": "yes"}})
    async with await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path), options=options) as session:
        await session.write(Path("d/file"), io.BytesIO(b"\xff"))
        await session.apply_patch({"type": "create_file", "path": "patched", "diff": "+line\n"})
        assert [Path(it.path).name for it in await session.ls("d")] == ["file"]
        with pytest.raises(WorkspaceReadNotFoundError):
            await session.read(Path("absent"))
        with pytest.raises(ExecTimeoutError):
            await session.exec("sleep 600", timeout=0.2)
    payload, other = client.serialize_session_state(session.state), SandtreeClient()
    await client.delete(session)
    async with await other.resume(other.deserialize_session_state(payload)) as session:
        assert (await session.read(Path("d/file"))).read() == b"\xff"
        assert (await session.exec("echo $OWN $(cat patched)")).stdout == b"yes line\n"
    await other.delete(session)
    assert not listed("--no-project")
