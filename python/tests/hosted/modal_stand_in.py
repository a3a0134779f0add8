import base64
import json
import time

from grpclib import GRPCError, Status
from modal_proto import api_pb2 as api
from modal_proto import task_command_router_pb2 as router
from stand_in import GrpcStandIn

SUCCESS = {"status": api.GenericResult.GENERIC_STATUS_SUCCESS}
TERMINATED = {"status": api.GenericResult.GENERIC_STATUS_TERMINATED}


def token():
    claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + 3600}).encode()).decode()
    return f"e30.{claims}.unsigned"


class Modal(GrpcStandIn):
    service = "modal"
    SERVICES = (*api.DESCRIPTOR.services_by_name.values(), *router.DESCRIPTOR.services_by_name.values())
    base_image = None

    def environment(self):
        return {"MODAL_SERVER_URL": self.url, "MODAL_TOKEN_ID": "ak-test", "MODAL_TOKEN_SECRET": "as-hush"}

    def add(self, name, labels, **more):
        return super().add(name, labels | {"sandtree-name": name}, **more)

    def box(self, identifier):
        return self.boxes.get(identifier.partition("-")[2])

    async def AuthTokenGet(self, request):
        return {"token": token()}

    async def EnvironmentGetOrCreate(self, request):
        return {
            "environment_id": "en-1",
            "metadata": {"name": "main", "settings": {"image_builder_version": "2025.06"}},
        }

    async def AppGetOrCreate(self, request):
        return {"app_id": "ap-1"}

    async def ImageGetOrCreate(self, request):
        for line in request.image.dockerfile_commands:
            if line.startswith("FROM ") and not request.image.base_images:
                self.base_image = line.removeprefix("FROM ")
        return {"image_id": "im-1", "result": SUCCESS, "metadata": {"image_builder_version": "2025.06"}}

    async def SandboxCreateV2(self, request):
        asked = request.definition
        box = await self.create(
            request,
            name=asked.name,
            labels={it.tag_name: it.tag_value for it in request.tags},
            closed=asked.network_access.network_access_type == api.NetworkAccess.BLOCKED,
            mebibytes=asked.resources.memory_mb_max or None,
            cpus=asked.resources.milli_cpu_max / 500 or None,
            seconds=asked.timeout_secs,
            image=self.base_image,
        )
        return {"sandbox_id": f"sb-{box.id}", "task_id": f"ta-{box.id}"}

    async def SandboxGetByName(self, request):
        if box := self.named(request.name):
            return {"sandbox": {"sandbox": {"id": f"sb-{box.id}"}}}
        raise GRPCError(Status.NOT_FOUND, "no such sandbox")

    async def SandboxGetFromName(self, request):
        raise GRPCError(Status.NOT_FOUND, "no such sandbox of the first version")

    async def SandboxListPage(self, request):
        wanted = {(it.tag_name, it.tag_value) for it in request.tags}
        boxes = [it for it in self.boxes.values() if wanted <= it.labels.items()]
        return {"sandboxes": [{"sandbox": {"id": f"sb-{it.id}"}} for it in boxes]}

    async def SandboxTagsGetV2(self, request):
        labels = self.box(request.sandbox_id).labels
        return {"tags": [{"tag_name": key, "tag_value": value} for key, value in labels.items()]}

    async def SandboxWaitV2(self, request):
        box = self.box(request.sandbox_id)
        return {} if box and box.healthy else {"result": TERMINATED}

    async def SandboxTerminateV2(self, request):
        if self.refuses_deletion:
            raise GRPCError(Status.PERMISSION_DENIED, "not today")
        await self.delete(self.box(request.sandbox_id))
        return {}

    async def SandboxGetTaskIdV2(self, request):
        return {"task_id": f"ta-{self.box(request.sandbox_id).id}"}

    async def SandboxGetCommandRouterAccess(self, request):
        return {"url": self.url, "jwt": token()}

    async def TaskExecStart(self, request):
        await self.start(request, self.box(request.task_id), request.command_args, request.exec_id)
        return {}

    async def TaskExecStdinWrite(self, request):
        guest = self.guests[request.exec_id]
        assert request.offset == guest.written
        await guest.write(request.data, request.eof)
        return {}

    async def TaskExecStdioRead(self, stream):
        request = await stream.recv_message()
        wanted = "stdout" if request.file_descriptor == router.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDOUT else "stderr"
        assert request.offset == 0
        async for _, channel, data in self.guests[request.exec_id].follow():
            if channel == wanted:
                await stream.send_message(router.TaskExecStdioReadResponse(data=data))

    async def TaskExecWait(self, request):
        return {"code": await self.guests[request.exec_id].wait()}
