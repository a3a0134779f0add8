"""What is asked of each service, and what is checked before a shell starts."""

import pytest
from driving import GIB, LABELS, NAME, only


def test_creation_passes_on_name_labels_limits_and_network(cloud, drive):
    image = None if cloud.service == "vercel" else "python:3.13"
    drive(image=image, memory=5 * GIB + 1, cpus=3.5, later_field=True).ready()
    [box] = cloud.created
    assert box.name == ("st-0123456789abcdef" if cloud.service == "openshell" else NAME)
    assert LABELS.items() <= box.labels.items()
    assert (box.closed, box.image, box.seconds) == (True, image, 600)
    rounded_down = {"daytona": (5120, 3), "modal": (5120, 3.5), "openshell": (5120, 3.5), "vercel": (4096, 2)}
    assert (box.mebibytes, box.cpus) == rounded_down[cloud.service]
    assert len(cloud.requests) == 2 and "hush" not in str(cloud.requests)


@only("daytona", "modal", "vercel")
def test_an_open_network_and_a_region_are_passed_on(cloud, drive):
    drive(network="open", options={"region": "far-away"}).ready()
    [box] = cloud.created
    assert (box.closed, box.mebibytes, box.cpus) == (False, None, None)
    assert "far-away" in str(cloud.requests[0])


@pytest.mark.parametrize(
    ("cloud", "fields", "said"),
    [
        ("daytona", {"cpus": 0.5}, "cannot hold cpus to 0.5: the least is 1"),
        ("modal", {"cpus": 0.2}, "cannot hold cpus to 0.2: the least is 0.25"),
        ("modal", {"memory": 1 << 26}, "cannot hold memory to 67108864 bytes: the least is 128 MiB"),
        ("modal", {"seconds": 90000}, "the longest deadline is 24 hours"),
        ("openshell", {"cpus": 0.005}, "cannot hold cpus to 0.005"),
        ("vercel", {"cpus": 0.5}, "cannot hold cpus to 0.5: the least is 1"),
        ("vercel", {"memory": GIB, "cpus": 4}, "cannot hold memory to 1073741824 bytes: the least is 2048 MiB"),
    ],
    indirect=["cloud"],
)
def test_a_limit_that_cannot_be_held_is_refused(cloud, drive, fields, said):
    assert said in drive(**fields).complaint()
    assert not cloud.created


@only("daytona", "openshell", "vercel")
@pytest.mark.parametrize(
    ("overrides", "words"),
    [({"closed": False}, ("network", "policy in force")), ({"mebibytes": 8192}, ("memory",)), ({"cpus": 4}, ("cpu",))],
)
def test_a_sandbox_that_is_not_as_asked_is_deleted_unused(cloud, drive, overrides, words):
    cloud.overrides = overrides
    complaint = drive(memory=4 * GIB, cpus=2).complaint()
    assert any(word in complaint for word in words), complaint
    assert len(cloud.deleted) == 1 and not cloud.guests
