"""For your own agent loop: a run, the model request that is built from it, and the record of that.

A recorded request is rebuilt by this code, so what `build_request` gives for the same run never changes.
"""

from __future__ import annotations

import base64
import hashlib
import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from typing import Any, Literal

from ._http import encode
from ._results import Image, Json, ToolResult
from ._sandbox import Sandbox
from .errors import InvalidRequest, TranscriptMismatch

__all__ = ["Api", "Message", "Run", "ToolCall", "build_request", "check_transcript", "hash_of", "tool_definitions"]

#: OpenAI's Chat Completions, which takes no image in a tool's message, or Anthropic's Messages.
Api = Literal["openai", "anthropic"]

_OMITTED = "[screenshot omitted]"
_MOVED = "[the screenshot is in the next user message]"


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    #: As JSON, or whatever the model gave for that.
    arguments: str


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    images: tuple[Image, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    #: The id of the call that a tool's message answers.
    answers: str | None = None
    is_error: bool = False
    #: A reply as each API gave it, as JSON. It goes back to that API unchanged, with its thinking.
    raw: Mapping[str, str] = field(default_factory=dict)


def _require(api: str, max_images: int = 0) -> None:
    if api not in ("openai", "anthropic") or max_images < 0:
        raise InvalidRequest("usage", 'api is "openai" or "anthropic", and max_images is not negative')


def tool_definitions(sandbox: Sandbox, api: Api) -> list[Json]:
    """The sandbox's tools, for the request's `tools`."""
    _require(api)
    key = "parameters" if api == "openai" else "input_schema"
    tools = [{"name": it["name"], "description": it["description"], key: it["inputSchema"]} for it in sandbox.tools()]
    return [{"type": "function", "function": tool} for tool in tools] if api == "openai" else tools


def _with_latest_images(messages: Sequence[Message], most: int) -> Iterator[Message]:
    excess = sum(len(message.images) for message in messages) - most
    for message in messages:
        count = max(0, min(excess, len(message.images)))
        excess -= count
        yield replace(message, text=_joined(message.text, *[_OMITTED] * count), images=message.images[count:])


def _joined(*lines: str) -> str:
    return "\n".join(filter(None, lines))


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text else []


def _for_openai(messages: Sequence[Message]) -> Json:
    def pictures(message: Message) -> list[Json]:
        urls = (f"data:{image.media_type};base64,{image.base64}" for image in message.images)
        return [{"type": "image_url", "image_url": {"url": url}} for url in urls]

    def one(it: Message) -> Json:
        if it.role == "tool":
            return {"role": "tool", "tool_call_id": it.answers, "content": _joined(it.text, *[_MOVED] * len(it.images))}
        if "openai" in it.raw:
            return {**json.loads(it.raw["openai"]), "role": "assistant"}
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in it.calls
        ]
        content = _text(it.text) + pictures(it) if it.images else it.text
        return {"role": it.role, "content": content, **({"tool_calls": calls} if calls else {})}

    built: list[Json] = []
    # Nothing may come between a reply and the last of its tools' messages.
    for is_tools, group in groupby(messages, lambda message: message.role == "tool"):
        moved: list[Json] = []
        for message in group:
            built.append(one(message))
            if is_tools and message.images:
                moved += _text(f"The screenshot of {message.answers}:") + pictures(message)
        built += [{"role": "user", "content": moved}] if moved else []
    return {"messages": built}


def _arguments(call: ToolCall) -> Json | None:
    try:
        parsed = json.loads(call.arguments or "{}")
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None


def _for_anthropic(messages: Sequence[Message]) -> Json:
    def blocks(it: Message) -> list[Json]:
        if "anthropic" in it.raw:
            return list(json.loads(it.raw["anthropic"]))
        sources = ({"type": "base64", "media_type": image.media_type, "data": image.base64} for image in it.images)
        content = _text(it.text) + [{"type": "image", "source": source} for source in sources]
        if it.role == "tool":
            return [{"type": "tool_result", "tool_use_id": it.answers, "content": content, "is_error": it.is_error}]
        return content + [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": _arguments(c) or {}} for c in it.calls
        ]

    system = "\n\n".join(message.text for message in messages if message.role == "system")
    others = (message for message in messages if message.role != "system")
    turns = groupby(others, lambda message: "assistant" if message.role == "assistant" else "user")
    built = [{"role": role, "content": [block for it in group for block in blocks(it)]} for role, group in turns]
    return {"messages": built, **({"system": system} if system else {})}


def build_request(messages: Run | Sequence[Message], api: Api, *, max_images: int = 3, **settings: Any) -> Json:
    """The request's body. It has the latest `max_images` images, and a mark for each of the others.

    `settings`, such as `model` and `tools`, go into it as they are.
    """
    _require(api, max_images)
    kept = list(_with_latest_images(messages.messages if isinstance(messages, Run) else messages, max_images))
    built = (_for_openai if api == "openai" else _for_anthropic)(kept)
    if twice := built.keys() & settings.keys():
        raise InvalidRequest("usage", f"the run gives the request its {twice.pop()}", "leave that setting out")
    return {**settings, **built}


def hash_of(request: Mapping[str, Any]) -> str:
    """SHA-256 of its JSON in ASCII, with sorted keys and no spaces."""
    return hashlib.sha256(json.dumps(request, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


class Run:
    """One conversation with a model, whose tools act on `sandbox`. You may edit `messages`."""

    def __init__(self, sandbox: Sandbox, task: str | None = None, *, system: str | None = None) -> None:
        self.sandbox, self.id = sandbox, secrets.token_hex(8)
        self.messages = ([Message("system", system)] if system else []) + ([Message("user", task)] if task else [])
        self._recorded: list[Message] = []

    def say(self, text: str, images: Sequence[Image] = ()) -> None:
        self.messages.append(Message("user", text, tuple(images)))

    def request(self, api: Api, *, max_images: int = 3, record: bool = False, **settings: Any) -> Json:
        """As `build_request`, by default with the sandbox's tools. With `record` it is in the log when this returns."""
        if "tools" not in settings:
            settings["tools"] = tool_definitions(self.sandbox, api)
        # As they are sent, and as they come back from the log: with strings for keys.
        settings = json.loads(encode(settings)) if record else settings
        request = build_request(self, api, max_images=max_images, **settings)
        if record:
            pairs = enumerate(zip(self.messages, self._recorded, strict=False))
            kept = next((at for at, (new, old) in pairs if new != old), min(len(self.messages), len(self._recorded)))
            added = [_stored(message) for message in self.messages[kept:]]
            parts = {
                "api": api,
                "max_images": max_images,
                "settings": json.dumps(settings),
                "kept": kept,
                "added": added,
            }
            about = {"run": self.id, "model": str(settings.get("model", "")), "hash": hash_of(request)}
            # Should the answer be lost, the log may have it or not. The next then leans on neither.
            self._recorded = []
            self.sandbox._ask("POST", "/requests", {**about, "request": parts})
            self._recorded = list(self.messages)
        return request

    def add_reply(self, response: Any) -> tuple[ToolCall, ...]:
        """Takes either API's response, as its SDK gives it or as JSON. Gives the calls that it asks for."""
        response = response if isinstance(response, Mapping) else response.model_dump(mode="json", exclude_none=True)
        if "choices" in response:
            reply = {key: value for key, value in response["choices"][0]["message"].items() if value not in (None, [])}
            wished = reply.get("tool_calls", [])
            calls = tuple(ToolCall(it["id"], it["function"]["name"], it["function"]["arguments"]) for it in wished)
            text, raw = reply.get("content", ""), {"openai": json.dumps(reply)}
        else:
            wished = [block for block in response["content"] if block["type"] == "tool_use"]
            calls = tuple(ToolCall(it["id"], it["name"], json.dumps(it["input"])) for it in wished)
            text = "".join(block["text"] for block in response["content"] if block["type"] == "text")
            raw = {"anthropic": json.dumps(response["content"])}
        self.messages.append(Message("assistant", text, calls=calls, raw=raw))
        return calls

    def add_result(self, call: ToolCall, result: ToolResult) -> None:
        """For a tool of your own."""
        self.messages.append(Message("tool", result.text, result.images, answers=call.id, is_error=result.is_error))

    def use(self, call: ToolCall) -> ToolResult:
        """Has the sandbox carry the call out, and adds the result."""
        if (arguments := _arguments(call)) is None:
            result = ToolResult("the arguments are no JSON object", is_error=True)
        else:
            result = self.sandbox.call_tool(call.name, arguments)
        self.add_result(call, result)
        return result


def _stored(message: Message) -> Json:
    return {**asdict(message), "images": [{"media_type": it.media_type, "data": it.base64} for it in message.images]}


def check_transcript(sandbox: Sandbox) -> list[Json]:
    """Rebuilds each request of the sandbox's log, from that alone, and gives them.

    Raises `TranscriptMismatch` where one does not have the hash that was recorded when it was made.
    """

    def image(stored: Json) -> Image:
        contents = sandbox._client.read(f"{sandbox._path}/screenshots/{stored['data']}")
        return Image(stored["media_type"], base64.b64encode(contents).decode())

    def message(stored: Json) -> Message:
        calls = tuple(ToolCall(**call) for call in stored["calls"])
        return Message(**{**stored, "images": tuple(map(image, stored["images"])), "calls": calls})

    runs: dict[str, list[Message]] = {}
    rebuilt: list[Json] = []
    for entry in list(sandbox._lines("/requests")):
        parts = entry["request"]
        runs[entry["run"]] = runs.get(entry["run"], [])[: parts["kept"]] + [message(it) for it in parts["added"]]
        settings = json.loads(parts["settings"])
        rebuilt.append(build_request(runs[entry["run"]], parts["api"], max_images=parts["max_images"], **settings))
        if hash_of(rebuilt[-1]) != entry["hash"]:
            words = f"request {len(rebuilt)} of {sandbox.name} does not have the hash that it was recorded with"
            raise TranscriptMismatch("transcript_mismatch", words, "it was not built from what the log has")
    return rebuilt
