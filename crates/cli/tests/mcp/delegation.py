"""An orchestrator and two subagents on one connection. Arguments: sandtree, and the client's mode."""

import os
import sys

import anyio
from mcp import Client, StdioServerParameters


class Agent:
    def __init__(self, client, handle=None):
        self.client, self.handle = client, handle

    async def call(self, tool, progress=None, **arguments):
        return await self.client.call_tool(tool, {"handle": self.handle, **arguments}, progress_callback=progress)

    async def does(self, tool, **arguments):
        result = await self.call(tool, **arguments)
        assert not result.is_error and result.content[0].text, result
        return result.structured_content

    async def is_refused(self, code, tool, **arguments):
        result = await self.call(tool, **arguments)
        assert result.is_error and result.structured_content["error"]["code"] == code, result


async def cannot_leave(subagent, sibling):
    for other in ["main", sibling]:
        await subagent.is_refused("sandbox_not_found", "read_file", sandbox=other, path="a")
        await subagent.is_refused("sandbox_not_found", "write_file", sandbox=other, path="a", content="")
        await subagent.is_refused("sandbox_not_found", "execute", sandbox=other, command="rm a")
        await subagent.is_refused("sandbox_not_found", "merge", sandbox=other)
    await subagent.is_refused("merge_not_allowed", "merge")


async def cancels_on_progress(agent):
    with anyio.CancelScope() as scope:

        async def progress(count, total, message):
            if message == "working":
                scope.cancel()

        await agent.call("execute", progress=progress, command="echo working; sleep 500")
    assert scope.cancelled_caught
    # Commands take turns, so this one runs only once that one is dead.
    assert (await agent.does("execute", command="echo next"))["stdout"] == "next\n"


async def delegate(client):
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert tools["grep"].annotations.read_only_hint and not tools["merge"].annotations.read_only_hint
    nobody = Agent(client)
    assert (await nobody.does("read_file", path="a"))["total_lines"] == 5
    await nobody.is_refused("handle_needed", "write_file", path="a", content="")
    orchestrator = Agent(client, (await nobody.does("claim"))["handle"])
    await nobody.is_refused("handle_taken", "claim")

    one = Agent(client, (await orchestrator.does("fork", name="one", scope=["a"]))["handle"])
    await one.does("edit_file", path="a", old_string="1", new_string="one")
    assert (await one.does("execute", command="grep -c one a"))["stdout"] == "1\n"
    tasks = [{"name": "two", "command": "echo two >d/b"}, {"name": "bad", "command": "rm a; false"}]
    results = (await orchestrator.does("delegate_task", tasks=tasks))["results"]
    assert [(result["exit_code"], result["changed"][0]["path"]) for result in results] == [(0, "d/b"), (1, "a")]
    async with anyio.create_task_group() as group:
        group.start_soon(cannot_leave, one, "two")
        group.start_soon(cannot_leave, Agent(client, results[0]["handle"]), "one")
        group.start_soon(cancels_on_progress, one)

    for name in ["one", "two"]:
        reviewed = await orchestrator.does("diff", sandbox=name)
        assert f"+{name}\n" in reviewed["patch"]
        await nobody.is_refused("handle_needed", "merge", sandbox=name)
        merged = await orchestrator.does("merge", sandbox=name, hash=reviewed["hash"], check="test -e a", discard=True)
        assert merged["removed"], merged
    await orchestrator.does("discard", sandbox="bad", force=True)
    await one.is_refused("handle_invalid", "ls")
    await orchestrator.is_refused("merge_not_allowed", "merge")


async def main(sandtree, mode):
    arguments = ["mcp", "--name", "main", "--write-policy", "orchestrator-only"]
    server = StdioServerParameters(command=sandtree, args=arguments, env=dict(os.environ))
    with anyio.fail_after(180):
        async with Client(server, mode=mode) as client:
            await delegate(client)
            print(client.protocol_version)


anyio.run(main, *sys.argv[1:])
