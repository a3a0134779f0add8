"""A fork, an edit and a merge over streamable HTTP. Arguments: the address, a token, and the client's mode."""

import sys

import anyio
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def main(url, token, mode):
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=120)
    async with http, Client(streamable_http_client(url, http_client=http), mode=mode) as client:

        async def does(tool, progress=None, **arguments):
            result = await client.call_tool(tool, arguments, progress_callback=progress)
            assert not result.is_error, result
            return result.structured_content

        names = {tool.name for tool in (await client.list_tools()).tools}
        assert {"execute", "fork", "merge"} <= names and "browser" not in names
        child = await does("fork", name="one")
        await does("edit_file", handle=child["handle"], path="a", old_string="1", new_string="one")
        assert (await does("execute", command="head -1 a"))["stdout"] == "1\n"
        await does("merge", sandbox=child["sandbox"], discard=True)
        tasks = [{"name": "two", "command": "echo two"}]
        assert (await does("delegate_task", tasks=tasks))["results"][0]["stdout"] == "two\n"

        with anyio.CancelScope() as scope:

            async def cancel(*_):
                scope.cancel()

            await does("execute", cancel, command="sleep 600")
        with anyio.fail_after(60):
            await does("execute", command="true")
        assert (await client.call_tool("merge", {})).structured_content["error"]["code"] == "merge_not_allowed"
        print(client.protocol_version)


anyio.run(main, *sys.argv[1:])
