"""What the gateway answers, as values."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self

from .errors import CommandFailed, OutOfMemory, TimedOut

Json = dict[str, Any]


def _path(value: str | list[int]) -> str:
    return value if isinstance(value, str) else os.fsdecode(bytes(value))


@dataclass(frozen=True)
class Output:
    """A piece of a command's output. `text` has whole characters, where `data` may split one."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str


@dataclass(frozen=True)
class Result:
    """How a command has ended. `exit_code` is as a shell gives it."""

    exit_code: int
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)
    signal: int | None = None
    timed_out: bool = False
    #: The codes of the limits that it hit.
    limits: tuple[str, ...] = ()
    #: Whether the middle of a stream is left out, for `max_output`.
    truncated: bool = False
    #: Its number in the sandbox's log.
    call: int | None = None

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def out_of_memory(self) -> bool:
        return "limit_memory" in self.limits

    def check(self) -> Self:
        """Raises `CommandFailed`, or one of its kinds, unless it exited with 0."""
        error: CommandFailed
        if self.ok:
            return self
        if self.timed_out:
            error = TimedOut("timed_out", "the command timed out", "give it a longer timeout")
        elif self.out_of_memory:
            error = OutOfMemory("limit_memory", "the command ran out of memory", "raise memory in the policy")
        else:
            said = (self.stderr or self.stdout).strip()[-500:]
            error = CommandFailed("command_failed", f"the command exited with {self.exit_code}: {said}".rstrip(": "))
        error.result = self
        raise error


@dataclass(frozen=True)
class Change:
    path: str
    status: Literal["added", "modified", "deleted", "type_changed"]


@dataclass(frozen=True)
class Diff:
    """What a merge would do, or has done. `report` is all that `sandtree diff --json` prints."""

    changes: tuple[Change, ...]
    conflicts: tuple[str, ...]
    #: Protected paths, which stay in the sandbox.
    held_back: tuple[str, ...]
    #: For `merge(expect=...)`.
    hash: str | None
    report: Mapping[str, Any] = field(repr=False)

    @classmethod
    def _of(cls, report: Json) -> Self:
        changes = tuple(Change(_path(change["path"]), change["status"]) for change in report["changes"])
        conflicts, held_back = (tuple(_path(it["path"]) for it in report[key]) for key in ["conflicts", "held_back"])
        return cls(changes, conflicts, held_back, report.get("hash"), report)


@dataclass(frozen=True)
class Entry:
    """What is at a path. For a link, all but `link` is of what that leads to."""

    path: str
    kind: Literal["file", "folder", "symlink", "special"]
    mode: int
    size: int
    modified: datetime
    link: str | None

    @classmethod
    def _of(cls, it: Json) -> Self:
        modified, link = datetime.fromisoformat(it["modified"]), it["link"] and _path(it["link"])
        return cls(_path(it["path"]), it["kind"], it["mode"], it["size"], modified, link)


@dataclass(frozen=True)
class Artifact:
    name: str
    mime: str
    size: int
    title: str | None


@dataclass(frozen=True)
class Image:
    media_type: str
    base64: str = field(repr=False)


@dataclass(frozen=True)
class ToolResult:
    """`text` and `images` are for a model, and `data` for a program."""

    text: str
    images: tuple[Image, ...] = ()
    is_error: bool = False
    data: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def _of(cls, answer: Json) -> Self:
        text = "\n".join(block["text"] for block in answer["content"] if block["type"] == "text")
        images = tuple(Image(it["media_type"], it["base64"]) for it in answer["content"] if it["type"] == "image")
        return cls(text, images, answer["is_error"], answer["data"])
