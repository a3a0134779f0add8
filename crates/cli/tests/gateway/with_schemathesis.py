"""Schemathesis on the gateway's own document. Arguments: the address, an operator's token, and examples a route.

Random names find nothing, so most requests are led to a job and a sandbox that exist. No sandbox has a network.
"""

import sys
from collections import Counter

import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

URL, TOKEN, EXAMPLES = sys.argv[1:]
CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]

session = requests.Session()
session.headers["X-API-Key"] = TOKEN
statuses = Counter()


def prepared():
    job = session.post(f"{URL}/v1/jobs", json={"keep": "nothing"}).json()["id"]
    root = f"{URL}/v1/jobs/{job}/sandboxes/root"
    session.post(f"{root}/exec", json={"command": "echo new >a"}).raise_for_status()
    return job


def tame(case, job):
    """Takes out what would wait for ever, or make the test slow, and still be a good request."""
    real = {"job": job, "project": "project", "sandbox": job, "call": 1, "tool": "read_file", "template": "base"}
    if sum(statuses.values()) % 4:
        case.path_parameters.update({key: real[key] for key in case.path_parameters if key in real})
    case.query.pop("follow", None)
    if case.path.endswith("/watch"):
        case.query["path"] = f"a/{case.query.get('path')}"
    if isinstance(case.body, dict):
        if isinstance(case.body.get("count"), int) and case.body["count"] <= 256:
            case.body["count"] = min(case.body["count"], 2)
        if case.body.get("terminal"):
            case.body["timeout"] = 1


def fuzz(operation, job):
    cases = operation.as_strategy() | operation.as_strategy(generation_mode=GenerationMode.NEGATIVE)

    @given(cases)
    @settings(
        max_examples=int(EXAMPLES),
        deadline=None,
        database=None,
        derandomize=True,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    def ask(case):
        tame(case, job)
        response = case.call(session=session, headers={"Accept": "application/json, text/event-stream"}, timeout=120)
        statuses[response.status_code] += 1
        case.validate_response(response, checks=CHECKS)

    ask()


schema = schemathesis.openapi.from_dict(session.get(f"{URL}/v1/openapi.json").json())
schema.config.update(base_url=URL)
schema.validate()
operations = [result.ok() for result in schema.get_all_operations()]
for operation in operations:
    job = prepared()
    fuzz(operation, job)
    session.delete(f"{URL}/v1/jobs/{job}?force=true").raise_for_status()
assert len(operations) > 80 and statuses[200] > len(operations), statuses
print(len(operations), "routes:", dict(statuses))
