import subprocess
import sys
from pathlib import Path

import pytest
from conftest import listed, sandtree
from inspect_ai.log import read_eval_log
from inspect_ai.util import SandboxUserUnsupportedError

from sandtree.inspect_ai import SandtreeEnvironment


def evaluate(folder, *flags):
    (folder / "task.py").write_text(Path(__file__).with_name("inspect_task.py").read_text())
    words = [sys.executable, "-m", "inspect_ai", "eval", "task.py", "--display=plain", "--log-dir=logs", *flags]
    subprocess.run(words, cwd=folder, check=True)
    (file,) = folder.glob("logs/*.eval")
    log = read_eval_log(file)
    assert log.status == "success", log.error
    return log


def test_fifty_samples_on_an_image(tmp_path, debian):
    log = evaluate(tmp_path, f"-Tconfig={debian}")
    assert (log.results.completed_samples, log.results.scores[0].metrics["accuracy"].value) == (50, 1)
    assert not listed("--no-project")


def test_without_cleanup_the_sandboxes_stay(tmp_path):
    evaluate(tmp_path, "-Tsamples=2", "--no-sandbox-cleanup")
    kept = listed("--no-project", "--label=inspect=doubling")
    assert sorted(sandtree("exec", name, "--", "cat", "answer") for name in kept) == ["0\n", "2\n"]
    sandtree("discard", "--force", *kept)


async def test_another_user_is_refused_where_there_is_only_one():
    environments = await SandtreeEnvironment.sample_init("one", None, {})
    with pytest.raises(SandboxUserUnsupportedError):
        await environments["default"].exec(["true"], user="daemon")
    await SandtreeEnvironment.sample_cleanup("one", None, environments, False)
