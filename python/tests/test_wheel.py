"""The wheel alone, in a new environment, with nothing of the checkout."""

import os
import subprocess
import sys

MAIN_JOB = """
from sandtree import Sandbox

with Sandbox(".") as box:
    child = box.fork()
    child.exec("echo python >>d/b", timeout=600)
    child.merge()
    box.merge()
"""


def test_it_runs_the_main_job_from_the_command_line_and_from_python(project, tmp_path):
    def run(*words):
        return subprocess.run(words, check=True, capture_output=True, text=True).stdout

    folder = tmp_path / "environment"
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--no-index", os.environ["SANDTREE_TEST_WHEEL"])
    run(folder / "bin/sandtree", "run", "--", "sh", "-c", "echo cli >>d/b")
    assert "+cli\n" in run(folder / "bin/sandtree", "diff")
    run(folder / "bin/sandtree", "merge", "--rm")
    run(folder / "bin/python", "-c", MAIN_JOB)
    assert (project / "d/b").read_text() == "b\ncli\npython\n"
    assert list(folder.glob("lib/*/site-packages/sandtree/py.typed"))
    assert '"tried_live": false' in run(folder / "bin/sandtree-driver", "modal", "describe")
    assert "closed_network" in run("env", f"PATH={folder}/bin:/usr/bin:/bin", "sandtree", "doctor")
