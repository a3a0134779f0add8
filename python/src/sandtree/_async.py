"""The same for asyncio. Each call waits on a thread, and to cancel it hangs up, which kills its command."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import threading
from collections.abc import Callable, Coroutine, Generator, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ._calls import Background, Path, Stream
from ._http import Interrupt, interrupt
from ._results import Output, Result
from ._sandbox import Sandbox

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")
Context = TypeVar("Context", bound=AbstractAsyncContextManager[Any])


async def in_thread(work: Callable[[], T], *, is_shielded: bool = False) -> T:
    """A thread of its own, since a pool's would be used up by long commands, and joined at the exit."""
    cover, context, outcome = Interrupt(), contextvars.copy_context(), Future[T]()
    context.run(interrupt.set, cover)
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(context.run(work))
        except BaseException as error:  # noqa: BLE001 (whoever waits gets it)
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        if not is_shielded:
            cover.set()
        raise


def _wrapping(
    method: Callable[Concatenate[Any, P], T], wrap: Callable[[T], U], *, is_shielded: bool = False
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, U]]:
    @functools.wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> U:
        return wrap(await in_thread(lambda: method(self.sync, *args, **kwargs), is_shielded=is_shielded))

    return call


def _awaited(
    method: Callable[Concatenate[Any, P], T], *, is_shielded: bool = False
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    return _wrapping(method, lambda value: value, is_shielded=is_shielded)


class _Opening(Coroutine[Any, Any, Context]):
    """A coroutine whose result is a context, so that `async with` needs no `await`."""

    def __init__(self, coroutine: Coroutine[Any, Any, Context]) -> None:
        self._coroutine = coroutine

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *thrown: Any) -> Any:
        return self._coroutine.throw(*thrown)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Context]:
        return self._coroutine.__await__()

    async def __aenter__(self) -> Context:
        self._context = await self
        return self._context

    async def __aexit__(self, *_: object) -> None:
        await self._context.__aexit__(None, None, None)


def _opening(
    method: Callable[Concatenate[Any, P], T], wrap: Callable[[T], Context]
) -> Callable[Concatenate[Any, P], _Opening[Context]]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> _Opening[Context]:
        return _Opening(_wrapping(method, wrap)(self, *args, **kwargs))

    return call


class AsyncStream:
    """As `Stream`."""

    def __init__(self, sync: Stream) -> None:
        self.sync = sync

    async def _step(self, work: Callable[[], T]) -> T:
        try:
            return await in_thread(work)
        except asyncio.CancelledError:
            self.sync.kill()
            raise

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Output:
        if (piece := await self._step(lambda: next(self.sync, None))) is None:
            raise StopAsyncIteration
        return piece

    async def wait(self) -> Result:
        return await self._step(self.sync.wait)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.sync.kill()


class AsyncBackground:
    """As `Background`."""

    def __init__(self, sync: Background) -> None:
        self.sync, self.call = sync, sync.call

    output = _awaited(Background.output)
    wait = _awaited(Background.wait)
    kill = _awaited(Background.kill)


class AsyncSandbox:
    """As `Sandbox`. It is made by `async with`, or by awaiting it. `on_stdout` and `on_stderr` are called on a thread."""

    def __init__(
        self,
        where: Path | None = None,
        *,
        image: Path | None = None,
        policy: Mapping[str, Any] | None = None,
        labels: Mapping[str, str] | None = None,
        keep: bool = False,
        ttl: int | None = None,
        project: str | None = None,
        token: str | None = None,
    ) -> None:
        self._sync: Sandbox | None = None
        self._make = lambda: Sandbox(
            where, image=image, policy=policy, labels=labels, keep=keep, ttl=ttl, project=project, token=token
        )

    @classmethod
    def of(cls, sync: Sandbox) -> AsyncSandbox:
        made = object.__new__(cls)
        made._sync = sync
        return made

    @property
    def sync(self) -> Sandbox:
        """The same sandbox, for code that blocks."""
        if self._sync is None:
            raise RuntimeError("an AsyncSandbox is made by `async with`, or by awaiting it")
        return self._sync

    @property
    def name(self) -> str:
        return self.sync.name

    exec = _awaited(Sandbox.exec)
    stream = _opening(Sandbox.stream, AsyncStream)
    start = _wrapping(Sandbox.start, AsyncBackground)
    read_bytes = _awaited(Sandbox.read_bytes)
    read_text = _awaited(Sandbox.read_text)
    write = _awaited(Sandbox.write)
    stat = _awaited(Sandbox.stat)
    ls = _awaited(Sandbox.ls)
    remove = _awaited(Sandbox.remove)
    fork = _opening(Sandbox.fork, lambda child: _of(child))
    diff = _awaited(Sandbox.diff)
    patch = _awaited(Sandbox.patch)
    merge = _awaited(Sandbox.merge)
    undo = _awaited(Sandbox.undo)
    allow = _awaited(Sandbox.allow)
    deny = _awaited(Sandbox.deny)
    events = _awaited(Sandbox.events)
    artifacts = _awaited(Sandbox.artifacts)
    read_artifact = _awaited(Sandbox.read_artifact)
    export = _awaited(Sandbox.export)
    tools = _awaited(Sandbox.tools)
    call_tool = _awaited(Sandbox.call_tool)
    stop = _awaited(Sandbox.stop)
    keep = _awaited(Sandbox.keep)
    discard = _awaited(Sandbox.discard, is_shielded=True)
    close = _awaited(Sandbox.close, is_shielded=True)

    async def __aenter__(self) -> Self:
        self._sync = self._sync or await in_thread(self._make)
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _of(sync: Sandbox) -> AsyncSandbox:
    return AsyncSandbox.of(sync)
