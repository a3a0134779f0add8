import base64
import json

from aiohttp import web
from stand_in import HttpStandIn

THEN = "2026-01-01T00:00:00Z"


def refusal(kind, message):
    return kind(text=json.dumps({"message": message}), content_type="application/json")


class Daytona(HttpStandIn):
    service = "daytona"
    #: The number of a frame of output that has been evicted, and of one before which the connection breaks once.
    dropped = broken = None
    pulled = None

    def environment(self):
        return {
            "DAYTONA_V2_API_URL": self.url,
            "DAYTONA_API_KEY": "hush",
            "DAYTONA_OTEL_ENABLED": "false",
            "DAYTONA_SANDBOX_EVENTS": "off",
        }

    def add(self, name, labels, **more):
        return super().add(name, labels | {"name": name}, **more)

    def routes(self):
        process = "/toolbox/{id}/processes"
        return [
            ("POST", "/images", self.pull),
            ("GET", "/images/img_1", self.image),
            ("POST", "/sandboxes", self.post),
            ("GET", "/sandboxes/search", self.search),
            ("GET", "/sandboxes/batch-wait", self.batch),
            ("GET", "/sandboxes/{id}", self.get),
            ("DELETE", "/sandboxes/{id}", self.destroy),
            ("GET", "/sandboxes/{id}/network-policy", self.network),
            ("POST", "/sandboxes/{id}/access-token", self.token),
            ("POST", process, self.run),
            ("POST", process + "/shell/stdin", self.stdin),
            ("GET", process + "/shell/logs", self.logs),
            ("GET", process + "/shell/wait", self.wait),
        ]

    def box(self, request):
        if box := self.boxes.get(request.match_info["id"]):
            return box
        raise refusal(web.HTTPNotFound, "no such sandbox")

    def shown(self, box):
        cores, mebibytes = (box.cpus or 16) / 2, box.mebibytes or 65536
        return {
            "id": box.id,
            "name": box.name,
            "labels": box.labels,
            "status": "running" if box.healthy else "failed",
            "class": "linux",
            "region_id": "earth",
            "cpu": cores,
            "cores_max": cores,
            "memory_mib": mebibytes,
            "memory_max_mib": mebibytes,
            "disk_mib": 1024,
            "port_map": [],
            "toolbox_proxy_url": f"{self.url}/toolbox",
        }

    async def pull(self, request):
        self.pulled = (await request.json())["source"]
        return web.json_response({"id": "img_1", "status": "pending"})

    async def image(self, request):
        flags = dict.fromkeys(("anonymous", "default", "deprecated", "format_outdated", "platform"), False)
        place = {"class": "linux", "origin": "registry", "region_id": "earth", "region_ids": ["earth"]}
        life = {"created_at": THEN, "updated_at": THEN, "retention": "idle", "status": "ready"}
        return web.json_response({"id": "img_1", "format_version": 1} | flags | place | life)

    async def post(self, request):
        asked = await request.json()
        assert asked["lifecycle_policy"]["on_timeout"] == "delete"
        box = await self.create(
            asked,
            name=asked["name"],
            labels=asked["labels"],
            closed=asked["network_policy"] == {"block_all": True},
            mebibytes=asked.get("memory_max_mib"),
            cpus=asked.get("cores_max", 0) * 2 or None,
            seconds=asked["lifecycle_policy"]["timeout_seconds"],
            image=self.pulled["ref"] if asked.get("image") == "img_1" else None,
        )
        return web.json_response(self.shown(box))

    async def search(self, request):
        # The index lags, and so still has those that were deleted.
        wanted = json.loads(request.query["labels"]).items()
        found = [self.shown(it) for it in (*self.boxes.values(), *self.deleted) if wanted <= it.labels.items()]
        return web.json_response({"sandboxes": found, "total": len(found), "total_relation": "eq"})

    async def batch(self, request):
        found = [self.shown(it) for it in self.boxes.values() if it.id in request.query_string]
        return web.json_response({"sandboxes": found})

    async def get(self, request):
        return web.json_response(self.shown(self.box(request)))

    async def destroy(self, request):
        if self.refuses_deletion:
            raise refusal(web.HTTPForbidden, "not today")
        box = self.box(request)
        await self.delete(box)
        return web.json_response({"id": box.id, "status": "deleting"})

    async def network(self, request):
        rules = {"version": 1, "block_all": True, "allow_cidrs": []} if self.box(request).closed else None
        policy = {"desired": rules, "desired_revision": 1, "applied": rules, "status": "applied"}
        return web.json_response(policy, headers={"etag": '"1"'})

    async def token(self, request):
        return web.json_response(
            {"access_token": "t", "token_type": "Bearer", "expires_at": "2100-01-01T00:00:00Z", "operations": []}
        )

    async def run(self, request):
        asked = await request.json()
        assert asked["stdin"] == "open"
        await self.start(asked, self.box(request), asked["argv"])
        same = {key: asked[key] for key in ("kind", "stdin", "keepLogs")}
        return web.json_response(
            {"id": "shell", "createdAt": THEN, "cwd": "/", "state": "running", "truncatedHead": False} | same
        )

    async def stdin(self, request):
        asked = await request.json()
        await self.guests["shell"].write(base64.b64decode(asked["data"]), asked["eof"])
        return web.Response(status=204)

    async def wait(self, request):
        return web.json_response({"reason": "exited", "exitCode": await self.guests["shell"].wait()})

    async def logs(self, request):
        assert request.query["encoding"] == "base64"
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)

        async def send(event, **fields):
            await response.write(f"event: {event}\ndata: {json.dumps(fields)}\n\n".encode())

        async for index, channel, data in self.guests["shell"].follow(int(request.query.get("cursor", -1)) + 1):
            if index == self.broken:
                self.broken = None
                return response
            if index == self.dropped:
                await send("warning", cursor=str(index), message="evicted", firstAvailableCursor=str(index + 1))
            else:
                await send("log", cursor=str(index), channel=channel, data=base64.b64encode(data).decode(), timestamp=0)
        await send("eof", cursor="end")
        return response
