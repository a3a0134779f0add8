import asyncio
import hashlib
import json

from grpclib import GRPCError, Status
from openshell._proto import openshell_pb2 as api
from openshell._proto import sandbox_pb2 as policies
from stand_in import GrpcStandIn

from sandtree.hosted._openshell_policy import POLICY


class OpenShell(GrpcStandIn):
    service = "openshell"
    SERVICES = (api.DESCRIPTOR.services_by_name["OpenShell"],)
    holds_limits = True
    #: The next so many reads find a sandbox provisioning, and then its policy pending.
    provisioning = pending = 0

    def __init__(self, folder):
        super().__init__(folder)
        self.policy = POLICY
        #: Merged into the answers of that name.
        self.lies = {"sandbox": {}, "history": {}, "config": {}}

    def environment(self):
        gateway = self.folder / "config/openshell/gateways/test"
        gateway.mkdir(parents=True, exist_ok=True)
        (gateway / "metadata.json").write_text(json.dumps({"gateway_endpoint": self.url}))
        return {"XDG_CONFIG_HOME": str(self.folder / "config"), "OPENSHELL_GATEWAY": "test"}

    def add(self, name, labels, **more):
        return super().add(name.replace("sandtree-", "st-"), labels, **more)

    def box(self, name):
        if box := self.named(name):
            return box
        raise GRPCError(Status.NOT_FOUND, "sandbox not found")

    def hash(self):
        return hashlib.sha256(self.policy.SerializeToString()).hexdigest()

    def told(self, name, message):
        message.MergeFrom(type(message)(**self.lies[name]))
        return message

    def sandbox(self, box):
        limits = {"memory": box.mebibytes and f"{box.mebibytes}Mi", "cpu": box.cpus and f"{round(box.cpus * 1000)}m"}
        admission = {"state": api.CONFIGURATION_ADMISSION_STATE_ACCEPTED, "policy_version": 1}
        sandbox = api.Sandbox(
            metadata={"id": box.id, "name": box.name, "labels": box.labels, "workspace": "default"},
            status={
                "phase": api.SANDBOX_PHASE_READY if box.healthy else api.SANDBOX_PHASE_ERROR,
                "current_policy_version": 1,
                "configuration_admission": admission | {"policy_hash": self.hash()},
            },
        )
        sandbox.spec.template.resources.update({"limits": {key: it for key, it in limits.items() if it}})
        return self.told("sandbox", sandbox)

    async def GetGatewayInfo(self, request):
        able = {"limit_supported": self.holds_limits}
        return {"compute_drivers": [{"capabilities": {"resource_capabilities": {"cpu": able, "memory": able}}}]}

    async def CreateSandbox(self, request):
        if len(request.name) > 19:
            raise GRPCError(Status.INVALID_ARGUMENT, "name exceeds maximum length")
        spec, self.policy = request.spec, request.spec.policy
        limits = dict(spec.template.resources["limits"].items()) if "limits" in spec.template.resources else {}
        box = await self.create(
            request,
            name=request.name,
            labels=dict(request.labels),
            closed=spec.HasField("policy") and not spec.policy.network_policies,
            mebibytes=int(limits.get("memory", "0").removesuffix("Mi")) or None,
            cpus=int(limits.get("cpu", "0").removesuffix("m")) / 1000 or None,
            seconds=int(spec.command[1]),
            image=spec.template.image or None,
        )
        return {"sandbox": self.sandbox(box)}

    async def GetSandbox(self, request):
        sandbox = self.sandbox(self.box(request.name))
        if self.provisioning:
            self.provisioning -= 1
            sandbox.status.phase = api.SANDBOX_PHASE_PROVISIONING
        return {"sandbox": sandbox}

    async def ListSandboxes(self, request):
        wanted = {tuple(it.split("=")) for it in request.label_selector.split(",")}
        return {"sandboxes": [self.sandbox(it) for it in self.boxes.values() if wanted <= it.labels.items()]}

    async def DeleteSandbox(self, request):
        if self.refuses_deletion:
            raise GRPCError(Status.PERMISSION_DENIED, "not today")
        await self.delete(self.box(request.name))
        return {"outcome": api.DELETION_OUTCOME_ACCEPTED}

    async def GetSandboxPolicyStatus(self, request):
        revision = {"version": 1, "policy_hash": self.hash(), "status": api.POLICY_STATUS_LOADED}
        if self.pending:
            self.pending -= 1
            revision["status"] = api.POLICY_STATUS_PENDING
        answer = self.told("history", api.GetSandboxPolicyStatusResponse(revision=revision, active_version=1))
        return {field.name: value for field, value in answer.ListFields()}

    async def GetSandboxConfig(self, request):
        answer = policies.GetSandboxConfigResponse(
            policy=self.policy, version=1, policy_hash=self.hash(), policy_source=policies.POLICY_SOURCE_SANDBOX
        )
        answer.policy.process.run_as_user = "sandbox"
        if not self.box(request.name).closed:
            answer.policy.network_policies["web"].endpoints.add(host="example.com", port=443)
        return {field.name: value for field, value in self.told("config", answer).ListFields()}

    async def ExecSandboxInteractive(self, stream):
        start = (await stream.recv_message()).start
        assert not start.tty
        guest = await self.start(start, self.box(start.sandbox), start.command)

        async def feed():
            async for message in stream:
                await guest.write(message.stdin)
            await guest.write(b"", end=True)

        feeding = asyncio.create_task(feed())
        try:
            async for _, channel, data in guest.follow():
                await stream.send_message(api.ExecSandboxEvent(**{channel: {"data": data}}))
            await stream.send_message(api.ExecSandboxEvent(exit={"exit_code": guest.status}))
        finally:
            feeding.cancel()
