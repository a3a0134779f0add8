"""The terminal backend `sandtree`, as a plugin of Hermes Agent. Each subagent gets a fork of its parent's sandbox."""

from __future__ import annotations

from typing import Any

__all__ = ["register"]


def register(ctx: Any) -> None:
    """Hermes calls this, once its own modules can be imported."""
    from . import _backend, _tree

    tree = _tree.Tree()
    _backend.install(ctx, tree)
    ctx.register_hook("subagent_start", tree.hear_of_subagent)
    ctx.register_tool(_tree.TOOL["name"], "terminal", _tree.TOOL, tree.use_tool, check_fn=_tree.is_chosen)
