"""No command reaches an OpenShell sandbox whose phase or policy is not the one expected."""

import pytest
from driving import GIB, only
from openshell._proto import openshell_pb2 as api
from openshell._proto import sandbox_pb2 as policies

pytestmark = only("openshell")


def admission(**fields):
    return {"status": {"configuration_admission": fields}}


@pytest.mark.parametrize(
    ("answer", "lie", "said"),
    [
        ("sandbox", {"status": {"phase": api.SANDBOX_PHASE_COMPLETED}}, "its phase is SANDBOX_PHASE_COMPLETED"),
        ("sandbox", {"status": {"current_policy_version": 2}}, "version is 2"),
        ("sandbox", admission(policy_version=2), "version is 2"),
        ("sandbox", admission(policy_hash="other"), "hash is 'other'"),
        ("sandbox", admission(state=api.CONFIGURATION_ADMISSION_STATE_REJECTED, error="bad"), "not loaded: bad"),
        ("sandbox", {"spec": {"providers": ["github"]}}, "has providers attached"),
        ("history", {"revision": {"version": 2}}, "version is 2"),
        ("history", {"revision": {"policy_hash": "other"}}, "hash is 'other'"),
        ("history", {"revision": {"status": api.POLICY_STATUS_FAILED, "load_error": "bad"}}, "not loaded: bad"),
        ("config", {"policy_source": policies.POLICY_SOURCE_GLOBAL}, "global policy replaces"),
        ("config", {"policy": {"filesystem": {"read_write": ["/usr"]}}}, "differs from the one submitted"),
    ],
)
def test_a_wrong_phase_version_or_hash_is_refused_before_any_command(cloud, drive, answer, lie, said):
    cloud.lies[answer] = lie
    driver = drive()
    driver.send(b"echo too soon\n")
    assert said in driver.complaint()
    assert len(cloud.deleted) == 1 and not cloud.guests


def test_it_waits_for_the_sandbox_and_then_for_its_policy(cloud, drive):
    cloud.provisioning = cloud.pending = 1
    drive().ready()
    assert (cloud.provisioning, cloud.pending) == (0, 0)


def test_a_gateway_that_ignores_limits_is_given_none(cloud, drive):
    cloud.holds_limits = False
    assert "cannot hold memory" in drive(memory=GIB).complaint()
    assert "cannot hold cpus" in drive(cpus=1).complaint()
    assert not cloud.created
    drive().ready()
