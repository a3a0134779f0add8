"""Runs Hermes's commands in a sandbox. Its file tools and `execute_code` are commands too."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from typing import Any

from tools import terminal_tool
from tools.environments.base import BaseEnvironment

from .._calls import Stream, in_a_shell
from .._sandbox import Sandbox
from ..errors import SandtreeError
from ._tree import NAME, Tree, folder, is_chosen

#: As sandtree exits when it has itself failed.
_FAILED = 125


class _Process:
    """A command, in the shape of a `subprocess.Popen`."""

    def __init__(self, stream: Stream) -> None:
        reading, writing = os.pipe()
        self.stdout = open(reading, encoding="utf-8", errors="replace")  # noqa: SIM115 (Hermes closes it)
        self.returncode: int | None = None
        self.kill = stream.kill
        self._thread = threading.Thread(target=self._relay, args=(stream, writing), daemon=True)
        self._thread.start()

    def _relay(self, stream: Stream, writing: int) -> None:
        code = _FAILED
        with suppress(BrokenPipeError), stream, open(writing, "wb") as pipe:
            try:
                for piece in stream:
                    pipe.write(piece.data)
                    pipe.flush()
                code = stream.wait().exit_code
            except SandtreeError as error:
                pipe.write(f"\n{error}\n".encode())
        self.returncode = code

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int | None:
        self._thread.join(timeout)
        return self.returncode


class SandtreeEnvironment(BaseEnvironment):  # type: ignore[misc]
    #: Has Hermes keep it between turns.
    _persistent = True

    def __init__(self, sandbox: Sandbox, cwd: str, timeout: int) -> None:
        self.sandbox = sandbox
        super().__init__(cwd=cwd if cwd.startswith(workspace := sandbox.stat(".").path) else workspace, timeout=timeout)
        self.init_session()

    def _run_bash(self, cmd_string: str, *, stdin_data: str | None = None, **_: Any) -> _Process:
        # Hermes counts the timeout. No shell is a login shell, which would lose the toolchains on the PATH.
        return _Process(self.sandbox.stream(in_a_shell(cmd_string), stdin=stdin_data, parallel=True, max_output=0))

    def cleanup(self) -> None:
        """Hermes also calls this for one that is merely idle, whose work must stay."""


def install(ctx: Any, tree: Tree) -> None:
    def create(cwd: str, timeout: int, task_id: str | None = None, **_: Any) -> SandtreeEnvironment:
        return SandtreeEnvironment(tree.sandbox(task_id), cwd, timeout)

    if hasattr(ctx, "register_terminal_environment_provider"):
        from agent.terminal_env_provider import TerminalEnvironmentProvider

        members = {"name": NAME, "is_available": staticmethod(lambda: True), "create_environment": staticmethod(create)}
        ctx.register_terminal_environment_provider(type("SandtreeProvider", (TerminalEnvironmentProvider,), members)())
    else:
        _add_to_built_in_backends(create)


def _add_to_built_in_backends(create: Any) -> None:
    """Hermes 0.19 has a fixed list of backends, and refuses any other name, so without this it runs no command."""
    from tools.registry import registry

    usual_create, usual_check, usual_config = (
        terminal_tool._create_environment,
        terminal_tool.check_terminal_requirements,
        terminal_tool._get_env_config,
    )

    def create_any(env_type: str, image: str, cwd: str, timeout: int, **others: Any) -> Any:
        return (
            create(cwd, timeout, **others)
            if env_type == NAME
            else usual_create(env_type, image, cwd, timeout, **others)
        )

    def check_any() -> bool:
        return is_chosen() or bool(usual_check())

    def config_of_any() -> Any:
        config = usual_config()
        # Its default for an unknown backend is /root.
        return {**config, "cwd": folder()} if config["env_type"] == NAME else config

    terminal_tool._create_environment, terminal_tool.check_terminal_requirements = create_any, check_any
    terminal_tool._get_env_config = config_of_any
    for name in ["terminal", "process"]:
        if (entry := registry.get_entry(name)) and entry.check_fn is usual_check:
            entry.check_fn = check_any
