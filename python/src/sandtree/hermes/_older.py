"""Hermes 0.19 has a fixed list of backends, so its own functions are wrapped. Another backend sees no difference."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from tools import file_state, file_tools, read_extract, terminal_tool
from tools.registry import registry

from ._tree import NAME, folder, is_chosen


def _either(own: Callable[..., Any], usual: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *words, **others: (own if is_chosen() else usual)(*words, **others)


class _Except:
    """A module, but for some of its names."""

    def __init__(self, module: object, **others: object) -> None:
        self._module = module
        vars(self).update(others)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _not_on_the_host(path: str) -> float:
    raise FileNotFoundError(path)


def add_backend(create: Callable[..., Any]) -> None:
    # A sandbox has its project at the host's path, so what the file tools look up on the host is there, and is not the
    # sandbox's. This comes first: if it fails, there is no backend.
    read_extract.is_extractable_document = _either(lambda _: False, read_extract.is_extractable_document)
    file_tools._uses_container_paths = _either(lambda *_, **__: True, file_tools._uses_container_paths)
    file_tools.os = file_state.os = _Except(
        os, path=_Except(os.path, getmtime=_either(_not_on_the_host, os.path.getmtime))
    )

    usual_config, usual_check = terminal_tool._get_env_config, terminal_tool.check_terminal_requirements

    def config() -> Any:
        usual = usual_config()
        return {**usual, "cwd": folder()} if usual["env_type"] == NAME else usual

    terminal_tool._get_env_config = config
    terminal_tool._create_environment = _either(create, terminal_tool._create_environment)
    terminal_tool.check_terminal_requirements = _either(lambda: True, usual_check)
    for name in ["terminal", "process"]:
        if (entry := registry.get_entry(name)) and entry.check_fn is usual_check:
            entry.check_fn = terminal_tool.check_terminal_requirements
