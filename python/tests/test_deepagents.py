"""LangChain's suite, unchanged. What it expects against deepagents' own code is shown to fail with no sandbox too."""

import subprocess
from pathlib import Path

import pytest
from deepagents import create_deep_agent
from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import SandboxIntegrationTests

from sandtree import Sandbox
from sandtree.deepagents import SandtreeBackend

RELATIVE = "it expects relative paths, and BaseSandbox.glob makes them absolute"

KNOWN = {
    "test_glob": RELATIVE,
    "test_glob_basic_pattern": RELATIVE,
    "test_glob_hidden_files_explicitly": RELATIVE,
    "test_glob_with_character_class": RELATIVE,
    "test_glob_with_question_mark": RELATIVE,
    "test_glob_with_directories": "it expects folders, and BaseSandbox.glob gives only files",
    "test_write_existing_file_fails": "it expects an error, and BaseSandbox.write overwrites",
}


class TestSandtree(SandboxIntegrationTests):
    @pytest.fixture(autouse=True)
    def known_failures(self, request):
        if reason := KNOWN.get(request.node.name):
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with Sandbox(policy={"env": {"PATH": "/workspace:/usr/bin:/bin"}}) as box:
            box.exec("ln -s /usr/bin/python3 python", check=True)
            yield SandtreeBackend(box)


class Local(BaseSandbox):
    id = "local"

    def execute(self, command, *, timeout=None):
        done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, timeout=timeout, check=False)
        return ExecuteResponse(done.stdout + done.stderr, done.returncode)

    def upload_files(self, files):
        for path, contents in files:
            Path(path).write_bytes(contents)
        return [FileUploadResponse(path) for path, _ in files]

    def download_files(self, paths):
        return [FileDownloadResponse(path, Path(path).read_bytes()) for path in paths]


@pytest.mark.parametrize("name", KNOWN)
def test_a_known_failure_fails_with_no_sandbox_too(name, tmp_path):
    TestSandtree().test_write_new_file(Local(), str(tmp_path / "control"))
    with pytest.raises(AssertionError):
        getattr(TestSandtree(), name)(Local(), str(tmp_path / "own"))


def test_a_subagents_backend_is_a_fork(project):
    with Sandbox(".") as box:
        child = SandtreeBackend(box).fork()
        assert child.edit(f"{project}/a", "1", "one").error is None and box.read_text("a") == "1\n2\n3\n"
        assert child.execute("sleep 600", timeout=1).output.endswith("[timed out after 1 s]")
        child.sandbox.merge()
        assert box.read_text("a") == "one\n2\n3\n"


def test_an_agent_gets_a_large_result_as_a_file(project):
    class Scripted(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    call = {"id": "c", "name": "execute", "args": {"command": "seq 100000"}}
    with Sandbox(".") as box:
        model = Scripted(messages=iter([AIMessage("", tool_calls=[call]), "Done"]))
        agent = create_deep_agent(model, backend=SandtreeBackend(box).for_agent())
        result = agent.invoke({"messages": [("user", "Go")]})["messages"][-2].content
        assert len(result) < 10_000 and "54321" in box.exec("cat /tmp/deepagents/*/*").stdout
