"""The four operations. Standard output gets only the stream or the JSON, and an error is a line on standard error."""

from __future__ import annotations

import asyncio
import importlib
import json
import os
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn

from ._catalog import CATALOG
from ._job import Failure, Request
from ._lease import Lease, explain
from ._service import Service
from ._stdio import Output, write_all

_OPERATIONS = ("describe", "open", "list", "remove")


def main() -> NoReturn:
    words = sys.argv[1:]
    if len(words) != 2 or words[0] not in CATALOG or words[1] not in _OPERATIONS:
        _exit([f"usage: sandtree-driver {'|'.join(CATALOG)} {'|'.join(_OPERATIONS)}"])
    name, operation = words
    loop = asyncio.new_event_loop()
    # Each stream can block a thread for good, and the deletion must still get one.
    loop.set_default_executor(ThreadPoolExecutor(16))
    try:
        problems = loop.run_until_complete(_run(name, operation, Output()))
    except (Exception, KeyboardInterrupt) as error:  # noqa: BLE001 - Each SDK has errors of its own.
        problems = [explain(error)]
    _exit([f"{name}: {problem}" for problem in problems])


def _exit(lines: list[str]) -> NoReturn:
    with suppress(OSError):
        write_all(2, "".join(f"{line}\n" for line in lines).encode(errors="replace"))
    # An ordinary exit waits for threads that are blocked on a stream, and for the SDKs' own.
    os._exit(1 if lines else 0)


async def _run(name: str, operation: str, output: Output) -> list[str]:
    entry = CATALOG[name]
    if operation == "describe":
        await _print(output, {"contract": 1, "enforces": entry.enforces, "tried_live": False})
        return []
    request = Request(os.environ.get("SANDTREE_JOB"))
    options, labels = request.options(entry.options), request.labels()
    if operation == "open":
        job = request.job()
        entry.admit(job)
        return await Lease(_connect(name, options), job, output).run()
    if operation == "list":
        found = await _connect(name, options).labelled(labels)
        await _print(output, sorted({it.name for it in found if it.carries(labels)}))
    else:
        await _remove(request.name(), labels, _connect(name, options))
    return []


async def _print(output: Output, value: object) -> None:
    await output.write(json.dumps(value).encode() + b"\n")


async def _remove(name: str, labels: Mapping[str, str], service: Service[Any]) -> None:
    found = await service.named(name)
    own = [it for it in found if it.carries(labels)]
    if found and not own:
        raise Failure(f"the sandbox {name} has other labels, and is left alone")
    for it in own:
        await service.delete(it.handle)


def _connect(name: str, options: Mapping[str, str]) -> Service[Any]:
    try:
        module = importlib.import_module(f"._{name}", __package__)
    except ImportError as error:
        raise Failure(f"cannot load its SDK ({error}); install it: pip install 'sandtree[{name}]'") from None
    service: Service[Any] = module.Driver(options)
    return service
