import base64
import json

from aiohttp import web
from stand_in import HttpStandIn


def refusal(kind, message):
    return kind(text=json.dumps({"error": {"code": "refused", "message": message}}), content_type="application/json")


class Vercel(HttpStandIn):
    service = "vercel"
    #: The number of a frame of output that is never sent.
    dropped = None

    def environment(self):
        self.options = {"api_url": self.url}
        return {"VERCEL_TOKEN": "hush", "VERCEL_TEAM_ID": "team_1", "VERCEL_PROJECT_ID": "prj_1"}

    def routes(self):
        session = "/v2/sandboxes/sessions/{id}"
        return [
            ("POST", "/v3/sandboxes", self.post),
            ("GET", "/v2/sandboxes", self.query),
            ("GET", "/v2/sandboxes/{name}", self.get),
            ("DELETE", "/v2/sandboxes/{name}", self.destroy),
            ("GET", session, self.get),
            ("POST", session + "/stop", self.get),
            ("POST", session + "/cmd", self.run),
            ("GET", session + "/cmd/shell", self.wait),
            ("POST", session + "/cmd/shell/stdin", self.stdin),
            ("GET", session + "/cmd/shell/logs", self.logs),
        ]

    def box(self, request):
        if box := self.boxes.get(request.match_info.get("id")) or self.named(request.match_info.get("name")):
            return box
        raise refusal(web.HTTPNotFound, "no such sandbox")

    def shown(self, box):
        session = {
            "id": box.id,
            "status": "running" if box.healthy else "stopped",
            "memory": box.mebibytes,
            "vcpus": box.cpus,
            "networkPolicy": {"mode": "deny-all" if box.closed else "allow-all"},
        }
        return {"sandbox": {"name": box.name, "currentSessionId": box.id, "tags": box.labels}, "session": session}

    def command(self, **more):
        guest = self.guests["shell"]
        command = {"id": "shell", "name": "sh", "args": [], "cwd": "/", "startedAt": 0}
        return web.json_response({"command": command | {"sessionId": guest.box.id, "exitCode": guest.status}, **more})

    async def post(self, request):
        asked = await request.json()
        resources = asked.get("resources", {})
        box = await self.create(
            asked,
            name=asked["name"],
            labels=asked["tags"],
            closed=asked["networkPolicy"] == {"mode": "deny-all"},
            mebibytes=resources.get("memory"),
            cpus=resources.get("vcpus"),
            seconds=asked["timeout"] / 1000,
            image=asked.get("image"),
        )
        return web.json_response(self.shown(box))

    async def query(self, request):
        wanted = tuple(request.query["tags"].split(":"))
        boxes = [it for it in self.boxes.values() if wanted in it.labels.items()]
        return web.json_response({"sandboxes": [self.shown(it)["sandbox"] for it in boxes]})

    async def get(self, request):
        return web.json_response(self.shown(self.box(request)))

    async def destroy(self, request):
        if self.refuses_deletion:
            raise refusal(web.HTTPForbidden, "not today")
        box = self.box(request)
        await self.delete(box)
        return web.json_response(self.shown(box))

    async def run(self, request):
        asked = await request.json()
        assert asked["attachStdin"]
        await self.start(asked, self.box(request), [asked["command"], *asked["args"]])
        return self.command()

    async def wait(self, request):
        await self.guests["shell"].wait()
        return self.command()

    async def stdin(self, request):
        asked, guest = await request.json(), self.guests["shell"]
        assert asked.get("offset", guest.written) == guest.written
        await guest.write(base64.b64decode(asked.get("data", "")), asked.get("close"))
        return self.command(bytesWritten=guest.written)

    async def logs(self, request):
        response = web.StreamResponse(headers={"content-type": "application/x-ndjson"})
        await response.prepare(request)
        async for index, channel, data in self.guests["shell"].follow():
            if index != self.dropped:
                record = {"stream": channel, "data": data.decode(errors="replace")}
                await response.write(json.dumps(record).encode() + b"\n")
        return response
