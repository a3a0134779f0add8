import pytest
from daytona_stand_in import Daytona
from driving import JOB, MODULE, OWNER, Driver
from modal_stand_in import Modal
from openshell_stand_in import OpenShell
from vercel_stand_in import Vercel


@pytest.fixture(params=["daytona", "modal", "openshell", "vercel"])
def cloud(request, tmp_path):
    """The stand-in for a service. `only` narrows a test to some of them."""
    kind = next(it for it in (Daytona, Modal, OpenShell, Vercel) if it.service == request.param)
    with kind(tmp_path) as stand_in:
        yield stand_in


@pytest.fixture
def launch(tmp_path):
    drivers = []

    def launch(words, job, environment=None):
        drivers.append(Driver(words, tmp_path, environment or {}, job))
        return drivers[-1]

    yield launch
    for driver in drivers:
        with driver:
            driver.kill()
    strays = tmp_path / "strays"
    assert not strays.exists(), strays.read_text()


@pytest.fixture
def drive(cloud, launch):
    def drive(operation="open", program=MODULE, options=None, **fields):
        environment = cloud.environment()
        job = JOB if operation == "open" else {"labels": OWNER}
        job = job | fields | {"options": cloud.options | (options or {})}
        return launch([*program, cloud.service, operation], job, environment)

    return drive
