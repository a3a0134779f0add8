"""Which of Hermes's tasks has which sandbox, and the tool with which a parent takes its subagents' work."""

from __future__ import annotations

import json
import logging
import os
import threading
from typing import Any

from tools import terminal_tool

from .._sandbox import Sandbox
from ..errors import SandtreeError

NAME = "sandtree"

#: Of a patch, in characters.
_MAX_SHOWN = 24_000

TOOL: dict[str, Any] = {
    "name": "subagent_work",
    "description": (
        "Each subagent works in its own copy of your files, and its changes reach yours only when you merge them. "
        "After delegate_task: list the subagents, read each one's diff, and merge or discard it."
    ),
    "parameters": {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["list", "diff", "merge", "discard"]},
            "subagent": {"type": "string", "description": "Its name, from list"},
            "on_conflict": {"type": "string", "enum": ["markers", "ours", "theirs"]},
        },
        "required": ["action"],
    },
}

logger = logging.getLogger(__name__)


def is_chosen() -> bool:
    return bool(terminal_tool._get_env_config()["env_type"] == NAME)


def folder() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("TERMINAL_CWD", ".")))


class Tree:
    """The root is never closed. When Hermes ends, its processes end, and its unmerged work stays for review."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        #: By subagent. `None` stands for the main agent.
        self._sandboxes: dict[str | None, Sandbox] = {}
        self._subagents: dict[str, tuple[str | None, str]] = {}

    def _known(self, task_id: str | None) -> str | None:
        return task_id if task_id in self._subagents else None

    def sandbox(self, task_id: str | None) -> Sandbox:
        with self._lock:
            task = self._known(task_id)
            if task not in self._sandboxes and task is not None:
                self._sandboxes[task] = self.sandbox(self._subagents[task][0]).fork(task, fresh_display=True)
            elif task not in self._sandboxes:
                self._sandboxes[None] = Sandbox(folder(), labels={"agent": "hermes"})
                logger.info("sandtree: the sandbox is %s", self._sandboxes[None].name)
            return self._sandboxes[task]

    def hear_of_subagent(
        self, child_subagent_id: str, parent_subagent_id: str | None = None, child_goal: str = "", **_: Any
    ) -> None:
        if not is_chosen() or os.environ.get("SANDTREE_FORKS") == "0":
            return
        self._subagents[child_subagent_id] = (self._known(parent_subagent_id), child_goal)
        # Without this, it would share its parent's. Hermes ignores a hook that fails, so this comes before the fork,
        # which its first command then tries again.
        terminal_tool.register_task_env_overrides(child_subagent_id, {"env_type": NAME})
        self.sandbox(child_subagent_id)

    def use_tool(self, arguments: dict[str, Any], task_id: str | None = None, **_: Any) -> str:
        with self._lock:
            caller = self._known(task_id)
            own = {
                it: goal for it, (parent, goal) in self._subagents.items() if parent == caller and it in self._sandboxes
            }
        action, name = arguments.get("action"), str(arguments.get("subagent"))
        try:
            if action == "list":
                return json.dumps(
                    [{"subagent": it, "goal": goal, "changed": self._changed(it)} for it, goal in own.items()]
                )
            if name not in own:
                return json.dumps({"error": "you have no such subagent; the action list names them"})
            return json.dumps(self._act(str(action), name, arguments.get("on_conflict")))
        except SandtreeError as error:
            return json.dumps({"error": str(error), "conflicts": getattr(error, "report", {}).get("conflicts", [])})

    def _changed(self, name: str) -> list[str]:
        diff = self._sandboxes[name].diff()
        return [*(change.path for change in diff.changes), *diff.conflicts][:100]

    def _act(self, action: str, name: str, on_conflict: Any) -> dict[str, Any]:
        fork = self._sandboxes[name]
        if action == "diff":
            patch = fork.patch()
            return {"patch": patch[:_MAX_SHOWN], "truncated": len(patch) > _MAX_SHOWN}
        if action == "merge":
            merged = fork.merge(on_conflict=on_conflict)
            return {"merged": [change.path for change in merged.changes][:100], "held_back": merged.held_back}
        if action == "discard":
            fork.discard(force=True)
            del self._sandboxes[name]
            return {"discarded": name}
        return {"error": "the actions are list, diff, merge and discard"}
