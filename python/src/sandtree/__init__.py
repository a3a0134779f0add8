"""Forkable sandboxes for AI agents.

The names here, and those of the modules with no underscore, are stable.
"""

from . import errors
from ._async import AsyncBackground, AsyncSandbox, AsyncStream
from ._calls import Background, Stream
from ._results import Artifact, Change, Diff, Entry, Image, Output, Result, ToolResult
from ._sandbox import Sandbox
from .errors import SandtreeError

__all__ = [
    "Artifact",
    "AsyncBackground",
    "AsyncSandbox",
    "AsyncStream",
    "Background",
    "Change",
    "Diff",
    "Entry",
    "Image",
    "Output",
    "Result",
    "Sandbox",
    "SandtreeError",
    "Stream",
    "ToolResult",
    "errors",
]
