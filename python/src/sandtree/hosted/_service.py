"""What a service's module provides. It only makes calls: whose sandbox may be used or deleted is decided elsewhere."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from ._job import Job

Handle = TypeVar("Handle")
Sink = Callable[[bytes], Awaitable[None]]


@dataclass(frozen=True)
class Found(Generic[Handle]):
    name: str
    labels: Mapping[str, str]
    handle: Handle

    def carries(self, labels: Mapping[str, str]) -> bool:
        return labels.items() <= self.labels.items()


class Shell(ABC):
    @abstractmethod
    async def send(self, data: bytes) -> None: ...

    @abstractmethod
    async def end_input(self) -> None: ...

    @abstractmethod
    async def relay(self, stdout: Sink, stderr: Sink) -> int | None:
        """Passes on all output, or fails at the first gap in it. Returns the exit status, if there is one."""


class Service(ABC, Generic[Handle]):
    @abstractmethod
    async def named(self, name: str) -> list[Found[Handle]]: ...

    @abstractmethod
    async def labelled(self, labels: Mapping[str, str]) -> list[Found[Handle]]:
        """May give more than those that carry all of the labels."""

    @abstractmethod
    async def prepare(self, job: Job) -> Callable[[], Awaitable[Handle]]:
        """Refuses what cannot be held, and does all that can be done with no sandbox. Returns what creates it."""

    @abstractmethod
    async def verify(self, sandbox: Handle, job: Job) -> None:
        """Waits for it to run, and fails unless the service reports it as the job asks."""

    @abstractmethod
    async def shell(self, sandbox: Handle) -> Shell: ...

    @abstractmethod
    async def delete(self, sandbox: Handle) -> None:
        """Returns only when the service has said that it is gone."""
