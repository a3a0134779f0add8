"""What needs no SDK."""

import sys
from pathlib import Path

import pytest
from driving import JOB, MODULE

#: With no site packages, no SDK can be imported.
BARE = (sys.executable, "-S", "-m", "sandtree.hosted")

ENFORCES = {
    "daytona": ["closed_network", "open_network", "images", "memory", "cpus"],
    "modal": ["closed_network", "open_network", "images", "memory", "cpus"],
    "openshell": ["closed_network", "images", "memory", "cpus"],
    "vercel": ["closed_network", "open_network", "memory", "cpus"],
}


@pytest.mark.parametrize("service", ENFORCES)
def test_with_no_sdk_it_describes_itself_and_names_the_extra(launch, service):
    described = launch([*BARE, service, "describe"], None).answer()
    assert described == {"contract": 1, "enforces": ENFORCES[service], "tried_live": False}
    assert f"pip install 'sandtree[{service}]'" in launch([*BARE, service, "open"], JOB).complaint()


def test_the_wheels_script_is_the_same_program(launch):
    script = Path(__file__).parents[2] / "data/scripts/sandtree-driver"
    by_module = launch([*MODULE, "modal", "describe"], None).answer()
    assert launch([sys.executable, script, "modal", "describe"], None).answer() == by_module


@pytest.mark.parametrize(
    ("words", "job", "said"),
    [
        ("modal", JOB, "usage: sandtree-driver"),
        ("other open", JOB, "usage: sandtree-driver"),
        ("modal open", [], "does not hold a JSON object"),
        ("modal list", {"labels": {}}, "must hold sandtree-owner"),
        ("modal open", JOB | {"labels": {"sandtree-owner": "aa"}}, "must hold sandtree-sandbox"),
        ("modal open", JOB | {"network": None}, "network in SANDTREE_JOB"),
        ("modal open", JOB | {"memory": 0}, "memory in SANDTREE_JOB"),
        ("modal open", JOB | {"cpus": float("nan")}, "cpus in SANDTREE_JOB"),
        ("vercel open", JOB | {"options": {"zone": "eu"}}, "'zone'; the options are api_url, image, region"),
        ("vercel open", JOB | {"image": "python:3.13"}, "cannot give images"),
        ("openshell open", JOB | {"network": "open"}, "cannot give open_network"),
    ],
)
def test_a_bad_request_is_refused_before_the_sdk_is_loaded(launch, words, job, said):
    assert said in launch([*BARE, *words.split()], job).complaint()
