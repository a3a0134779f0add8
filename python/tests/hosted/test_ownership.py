"""A driver uses, lists and deletes only what carries its labels."""

import pytest
from driving import LABELS, NAME, OWNER, only

OTHER = LABELS | {"sandtree-owner": "ff"}


def test_anothers_sandbox_of_the_same_name_is_left_alone(cloud, drive):
    box = cloud.add(NAME, OTHER)
    assert "exists with other labels" in drive().complaint()
    assert "has other labels" in drive("remove", name=NAME).complaint()
    assert list(cloud.boxes.values()) == [box] and not cloud.requests


@only("openshell")
@pytest.mark.parametrize("label", ["sandtree-sandbox", "sandtree-terms"])
def test_every_label_must_match(cloud, drive, label):
    box = cloud.add(NAME, LABELS | {label: "ff"})
    assert "exists with other labels" in drive().complaint()
    assert list(cloud.boxes.values()) == [box] and not cloud.requests


def test_it_reattaches_to_its_own(cloud, drive):
    box = cloud.add(NAME, LABELS)
    driver = drive().ready()
    assert [it.box for it in cloud.guests.values()] == [box]
    driver.stdin.close()
    assert driver.ending() == (0, b"", "")
    assert (cloud.created, cloud.deleted) == ([], [box])


def test_its_own_that_is_not_running_is_deleted_unused(cloud, drive):
    box = cloud.add(NAME, LABELS, healthy=False)
    assert "is not running" in drive().complaint()
    assert cloud.deleted == [box] and not cloud.requests


def test_list_and_remove_go_by_label(cloud, drive):
    kept = "sandtree-1111111111111111"
    box = cloud.add(NAME, LABELS)
    cloud.add(kept, OWNER)
    cloud.add("sandtree-2222222222222222", OTHER)
    assert drive("list").answer() == [NAME, kept]
    for _ in ("present", "absent"):
        assert drive("remove", name=NAME).answer() is None
        assert cloud.deleted == [box]
