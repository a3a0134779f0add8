"""Runs the manual's Python examples, with the names that their text takes for granted and a scripted model."""

import ast
import inspect
import os
import re
from pathlib import Path

import agents
import agents.sandbox
import inspect_ai
import inspect_ai.util
import openai
import pytest
from agents.sandbox.capabilities import Shell
from deepagents import create_deep_agent
from inspect_ai.log import read_eval_log
from langchain_core.language_models import GenericFakeChatModel
from scripted import model, reply, results

from sandtree import Sandbox

DOCS = Path(os.environ.get("SANDTREE_TEST_STABLE", Path(__file__).parents[2] / "docs/stable.md")).parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCKS = [
    it for page in PAGES for it in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
]


async def run(block, **names):
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    if inspect.iscoroutine(pending := eval(compile(block, "example", "exec", flags=flags), names)):
        await pending
    return names


def one_with(words):
    (block,) = (it for it in BLOCKS if words in it)
    return block


def once(tool, **arguments):
    """A script that uses a tool, and then says what it heard."""
    return lambda request: reply(results(request)[-1] if results(request) else (tool, arguments))


def test_no_example_is_left_out():
    assert len(BLOCKS) == len([it for it in BLOCKS if "box.fork()" in it]) + 4 == 6


@pytest.mark.parametrize("block", [it for it in BLOCKS if "box.fork()" in it], ids=["readme", "page"])
async def test_a_fork_merges_into_its_parent(project, block):
    await run(
        block.replace('"pytest"', '"touch made"') + '    seen = box.exec("cat made", check=True)', Sandbox=Sandbox
    )
    assert not (project / "made").exists()


async def test_the_loop_runs_a_tool_and_exports(project):
    with model(once("execute", command="touch made")) as url, Sandbox(".") as box:
        await run(one_with("sandtree.loop"), box=box, client=openai.OpenAI(base_url=url, api_key="none"))
        box.exec("cat made", check=True)
    assert read_eval_log(project / "run.eval").samples


async def test_deepagents_takes_the_backend(project):
    fake = GenericFakeChatModel(messages=iter([]))
    names = await run(one_with(".deepagents"), Sandbox=Sandbox, model=fake, create_deep_agent=create_deep_agent)
    assert "tools" in names["agent"].nodes


async def test_inspect_takes_the_config():
    block = one_with(".inspect_ai").replace("Task(..., ", "task = Task(")
    names = await run(block, Task=inspect_ai.Task, SandboxEnvironmentSpec=inspect_ai.util.SandboxEnvironmentSpec)
    assert names["task"].sandbox.config.image == "python:3.13"


async def test_the_agents_sdk_runs_a_command():
    agents.set_tracing_disabled(True)
    with model(once("exec_command", cmd="pwd")) as url:
        scripted = agents.OpenAIChatCompletionsModel("m", openai.AsyncOpenAI(base_url=url, api_key="none"))
        agent = agents.sandbox.SandboxAgent(name="worker", model=scripted, capabilities=[Shell()])
        block = one_with(".openai_agents").replace("await", "done = await")
        names = await run(block, **vars(agents) | vars(agents.sandbox) | {"agent": agent, "task": "Go"})
    assert "/workspace" in names["done"].final_output
