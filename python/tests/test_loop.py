import base64
import json
import os
from pathlib import Path

import openai
import pytest
from inspect_ai.log import read_eval_log
from scripted import model, reply, results

from sandtree import Image, Sandbox, SandtreeError, ToolResult, errors
from sandtree.loop import Message, Run, ToolCall, build_request, check_transcript, hash_of


def picture(number):
    return Image("image/png", base64.b64encode(b"\x89PNG" + bytes([number])).decode())


def with_screenshots():
    """Two replies, with three calls and then two."""
    messages = [Message("system", "Be brief"), Message("user", "Look")]
    for numbers in [(1, 2, 3), (4, 5)]:
        messages.append(Message("assistant", calls=tuple(ToolCall(f"c{it}", "computer", "{}") for it in numbers)))
        messages += [Message("tool", f"shot {it}", (picture(it),), answers=f"c{it}") for it in numbers]
    return messages


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("options", "kept"), [({}, [3, 4, 5]), ({"max_images": 0}, []), ({"max_images": 9}, [1, 2, 3, 4, 5])]
)
def test_only_the_latest_screenshots_are_kept(api, options, kept):
    text = json.dumps(build_request(with_screenshots(), api, **options))
    assert [number for number in range(1, 6) if picture(number).base64 in text] == kept
    assert text.count("[screenshot omitted]") == 5 - len(kept)


def test_for_openai_screenshots_follow_all_of_a_replys_results():
    messages = build_request(with_screenshots(), "openai")["messages"]
    assert (
        " ".join(it["role"] for it in messages) == "system user assistant tool tool tool user assistant tool tool user"
    )
    assert all(isinstance(it["content"], str) for it in messages if it["role"] == "tool")
    assert [part.get("text", "image") for part in messages[-1]["content"]][::2] == [
        f"The screenshot of c{it}:" for it in (4, 5)
    ]


def test_for_anthropic_they_stay_in_the_results_and_thinking_goes_back():
    run = Run(None)
    run.messages = with_screenshots()
    content = [
        {"type": "thinking", "thinking": "Hm", "signature": "s"},
        {"type": "tool_use", "id": "t", "name": "ls", "input": {}},
    ]
    assert run.add_reply({"content": content}) == (ToolCall("t", "ls", "{}"),)
    request = build_request(run, "anthropic", model="m")
    assert (request["system"], request["model"], request["messages"][-1]["content"]) == ("Be brief", "m", content)
    assert [it["role"] for it in request["messages"]] == ["user", "assistant"] * 3
    assert [block["content"][1]["source"]["data"] for block in request["messages"][-2]["content"]] == [
        picture(it).base64 for it in (4, 5)
    ]


def test_what_is_built_never_changes():
    """Requests that were recorded by earlier versions must still have their hashes."""
    hashes = [hash_of(build_request(with_screenshots(), api, model="m"))[:16] for api in ["openai", "anthropic"]]
    assert hashes == ["91387fc2bb8ad40d", "b694e1a357c2cff9"]


def test_a_loop_is_recorded_exported_and_rebuilt(project):
    (project / "index.html").write_text("<h1>A page</h1>")
    steps = [
        [("browser", {"action": "navigate", "url": "./index.html"}), ("write_file", {"path": "new", "content": "é"})],
        [("browser", {"action": "screenshot"}), ("no such tool", {})],
        [("browser", {"action": "screenshot"})],
        ["Done"],
    ]
    heard = []

    def script(request):
        heard.append(request)
        return reply(*steps[len(heard) - 1])

    with Sandbox(".", policy={"display": True}) as box, model(script) as url:
        client, run = openai.OpenAI(base_url=url, api_key="none"), Run(box, "Look at the page", system="Be brief")
        while calls := run.add_reply(
            client.chat.completions.create(
                **run.request("openai", max_images=1, record=True, model="m", temperature=0.1)
            )
        ):
            for call in calls:
                run.use(call)
        assert box.read_text("new") == "é" and "A page" in results(heard[-1])[0]
        assert check_transcript(box) == heard
        box.export("../run.eval")
    events = [
        it for it in read_eval_log("../run.eval", resolve_attachments="full").samples[0].events if it.event == "model"
    ]
    assert [len(it.input) for it in events] == [2, 5, 8, 10] and "browser" in [tool.name for tool in events[0].tools]
    assert events[0].output.message.tool_calls[1].arguments["content"] == "é"
    images = [part.image for message in events[-1].input for part in message.content if part.type == "image"]
    assert images == [heard[-1]["messages"][-1]["content"][1]["image_url"]["url"]]


def test_the_check_follows_edits_and_finds_what_does_not_match(project):
    with Sandbox(".") as box:
        one, two = Run(box, "One"), Run(box, "Two")
        sent = [run.request("anthropic", record=True, tools=[], bias={9: 1, 10: 1}) for run in (one, two)]
        one.add_result(ToolCall("c", "own", "{}"), ToolResult("mine", (picture(1),)))
        sent.append(one.request("anthropic", record=True, tools=[]))
        one.messages[0] = Message("user", "Summed up")
        sent.append(one.request("openai", record=True, tools=[]))
        assert check_transcript(box) == sent

        (stored,) = Path(os.environ["SANDTREE_HOME"]).glob(f"**/{box.events()[-1]['record']}.json")
        before = stored.read_text()
        stored.write_text(before.replace("Summed", "Made"))
        with pytest.raises(SandtreeError, match="does not have its hash"):
            check_transcript(box)
        stored.write_text(before)

        # What is sent changes behind the record's back.
        object.__setattr__(two.messages[0], "text", "Other")
        two.request("anthropic", record=True, tools=[])
        with pytest.raises(errors.TranscriptMismatch, match="request 5"):
            check_transcript(box)
