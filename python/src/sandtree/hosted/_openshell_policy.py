"""The policy that an OpenShell sandbox gets, and the check that it is the one in force.

The hash is the gateway's own, and how it is computed differs between releases, so it is not computed here. The gateway
gives the policy in force together with its hash. That policy must be the one submitted, and that hash must be both the
first revision's and the one that the sandbox's supervisor has acknowledged. The gateway is trusted to report truly.
"""

from __future__ import annotations

from openshell._proto import openshell_pb2 as api
from openshell._proto import sandbox_pb2 as policies

from ._job import Failure

#: Any later revision was made by someone else.
_FIRST_REVISION = 1

#: With no network rule, every connection is denied.
POLICY = policies.SandboxPolicy(
    version=1,
    filesystem=policies.FilesystemPolicy(
        include_workdir=True,
        read_only=["/bin", "/dev/urandom", "/etc", "/lib", "/lib64", "/opt", "/proc", "/sbin", "/sys", "/usr"],
        read_write=["/dev/null", "/dev/ptmx", "/dev/pts", "/dev/shm", "/dev/zero", "/home", "/tmp", "/var/tmp"],
    ),
    # The strict mode refuses an image that lacks one of those paths.
    landlock=policies.LandlockPolicy(compatibility="best_effort"),
)


def is_loading(status: api.SandboxStatus, history: api.GetSandboxPolicyStatusResponse) -> bool:
    return (
        history.revision.status == api.POLICY_STATUS_PENDING
        or status.configuration_admission.state == api.CONFIGURATION_ADMISSION_STATE_PENDING
        or (history.revision.status == api.POLICY_STATUS_LOADED and not status.current_policy_version)
    )


def check_in_force(
    status: api.SandboxStatus, history: api.GetSandboxPolicyStatusResponse, config: policies.GetSandboxConfigResponse
) -> None:
    revision, admission = history.revision, status.configuration_admission
    if revision.status != api.POLICY_STATUS_LOADED or admission.state != api.CONFIGURATION_ADMISSION_STATE_ACCEPTED:
        raise Failure(f"the policy is not loaded: {revision.load_error or admission.error or 'no reason is given'}")

    versions = (
        status.current_policy_version,
        admission.policy_version,
        history.active_version,
        revision.version,
        config.version,
    )
    for version in versions:
        if version != _FIRST_REVISION:
            raise Failure(f"the policy's version is {version}, and the one submitted is {_FIRST_REVISION}")

    if config.policy_source != policies.POLICY_SOURCE_SANDBOX:
        raise Failure("the gateway's global policy replaces the one submitted")
    in_force = policies.SandboxPolicy()
    in_force.CopyFrom(config.policy)
    # Which user runs commands is left to the gateway, which may write its choice in.
    in_force.ClearField("process")
    if in_force != POLICY:
        raise Failure("the policy in force differs from the one submitted")

    for reported in (admission.policy_hash, revision.policy_hash):
        if not reported or reported != config.policy_hash:
            raise Failure(f"the loaded policy's hash is {reported!r}, and the one submitted has {config.policy_hash!r}")
