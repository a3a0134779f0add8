"""Samples in which a scripted model solves a task with the tool `bash`. The benchmark runs it too."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import SandboxEnvironmentSpec, sandbox

# A sample that shared its files with another would have more than one line.
COMMAND = "echo $(($(cat number) * 2)) >>answer"


def script(messages, *_):
    is_done = messages[-1].role == "tool"
    output = (
        ModelOutput.from_content("m", "Done")
        if is_done
        else ModelOutput.for_tool_call("m", "bash", {"command": COMMAND})
    )
    output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
    return output


@scorer(metrics=[accuracy()])
def doubled():
    async def score(state, target):
        return Score(value=int(await sandbox().read_file("answer") == f"{target.text}\n"))

    return score


@task
def doubling(provider="sandtree", config=None, samples=50):
    return Task(
        dataset=[Sample(input="Double it", target=str(2 * it), files={"number": f"{it}\n"}) for it in range(samples)],
        solver=[use_tools(bash()), generate()],
        scorer=doubled(),
        model=get_model("mockllm/model", custom_outputs=script),
        sandbox=SandboxEnvironmentSpec(provider, config),
    )
