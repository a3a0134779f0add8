"""Requests to a gateway, on connections that are used again. No request is ever sent twice."""

from __future__ import annotations

import json
import os
import re
import select
import socket
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlencode, urlsplit

from .errors import Cancelled, GatewayUnreachable, InvalidRequest, _from_answer

#: In seconds. The gateway closes a connection that has been idle for 30.
_MAX_IDLE = 15
_CONNECT_TIME = 30

Body = bytes | Iterable[bytes]


def cancelled() -> Cancelled:
    return Cancelled("cancelled", "the call was cancelled before its end", "what it changed is kept")


class Interrupt:
    """Lets another thread end the requests that are made in its context. To hang up kills a command."""

    def __init__(self) -> None:
        self._is_set = False
        self._sockets: set[socket.socket] = set()

    def set(self) -> None:
        self._is_set = True
        for each in list(self._sockets):
            with suppress(OSError):
                # TLS's own would take its state away under the thread that reads.
                socket.socket.shutdown(each, socket.SHUT_RDWR)

    @contextmanager
    def covering(self, connection: socket.socket) -> Iterator[None]:
        self._sockets.add(connection)
        try:
            if self._is_set:
                raise cancelled()
            yield
        except (HTTPException, OSError):
            if self._is_set:
                raise cancelled() from None
            raise
        finally:
            self._sockets.discard(connection)


interrupt: ContextVar[Interrupt | None] = ContextVar("interrupt", default=None)


class _UnixConnection(HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(self._path)


def _is_quiet(connection: HTTPConnection) -> bool:
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    return not poll.poll(0)


def _query(values: Mapping[str, Any]) -> str:
    given = {key: json.dumps(it) if isinstance(it, bool) else it for key, it in values.items() if it is not None}
    try:
        return f"?{urlencode(given, doseq=True)}" if given else ""
    except UnicodeError:
        raise InvalidRequest("usage", "a path must be UTF-8", "use a command for any other") from None


def encode(value: Any) -> bytes:
    try:
        return json.dumps(value, allow_nan=False, default=os.fspath).encode()
    except (TypeError, ValueError) as cause:
        raise InvalidRequest("usage", f"an argument cannot be sent as JSON: {cause}") from None


class Client:
    """It can be used from several threads."""

    def __init__(self, url: str, token: str | None) -> None:
        self.url, self._parts = url, urlsplit(url)
        if not re.fullmatch(r"unix://.+|https?://([\w.-]+|\[[\w:.]+\])(:\d{1,5})?(/[!-~]*)?", url):
            raise InvalidRequest("usage", f"{url} is no gateway's URL", "it starts with http://, https:// or unix://")
        self._prefix = "/v1" if self._parts.scheme == "unix" else self._parts.path.rstrip("/") + "/v1"
        self._headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        self._idle: list[tuple[HTTPConnection, float, int]] = []

    def _connect(self) -> HTTPConnection:
        with suppress(IndexError):
            while True:
                connection, since, process = self._idle.pop()
                if process == os.getpid() and time.monotonic() - since < _MAX_IDLE and _is_quiet(connection):
                    return connection
                connection.close()
        if self._parts.scheme == "unix":
            return _UnixConnection(self.url.removeprefix("unix://"))
        if self._parts.scheme == "https":
            return HTTPSConnection(self._parts.netloc, timeout=_CONNECT_TIME, context=ssl.create_default_context())
        return HTTPConnection(self._parts.netloc, timeout=_CONNECT_TIME)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (HTTPException, ConnectionError, TimeoutError, ssl.SSLError, socket.gaierror) as cause:
            # One with no number is not the socket's: it is ours, or comes from the caller's signal handler.
            if not isinstance(cause, HTTPException) and cause.errno is None:
                raise
            raise self._lost(cause) from cause

    def _lost(self, cause: object) -> GatewayUnreachable:
        hint = "check that it runs; a command that was under way may have done its work"
        return GatewayUnreachable("gateway_unreachable", f"the gateway at {self.url} did not answer: {cause}", hint)

    @contextmanager
    def open(
        self,
        method: str,
        route: str,
        body: Body = b"",
        kind: str = "application/json",
        cover: Interrupt | None = None,
        **query: Any,
    ) -> Iterator[HTTPResponse]:
        """Gives an answer that went well. To leave before all of it is read hangs up."""
        connection, is_reusable = self._connect(), False
        try:
            if connection.sock is None:
                try:
                    connection.connect()
                except OSError as cause:
                    raise self._lost(cause) from cause
                connection.sock.settimeout(None)  # type: ignore[attr-defined]
            with self._translating(), (cover or interrupt.get() or Interrupt()).covering(connection.sock):
                # A gateway that refuses a body may hang up before all is sent, and has then said why.
                with suppress(BrokenPipeError, ConnectionResetError):
                    connection.request(
                        method, self._prefix + route + _query(query), body, {**self._headers, "Content-Type": kind}
                    )
                with connection.getresponse() as answer:
                    if answer.status >= 300:
                        raise self._refusal(answer)
                    yield answer
                    is_reusable = answer.isclosed() and connection.sock is not None
        finally:
            if is_reusable:
                self._idle.append((connection, time.monotonic(), os.getpid()))
            else:
                connection.close()

    def _refusal(self, answer: HTTPResponse) -> Exception:
        try:
            return _from_answer(json.loads(answer.read()), answer.status)
        except (ValueError, KeyError, TypeError):
            return self._lost(f"something else said {answer.status} {answer.reason}")

    def read(self, route: str, **query: Any) -> bytes:
        with self.open("GET", route, **query) as answer:
            return answer.read()

    def json(self, method: str, route: str, body: Any = None, **query: Any) -> Any:
        with self.open(method, route, b"" if body is None else encode(body), **query) as answer:
            return json.loads(answer.read())

    def lines(self, route: str, **query: Any) -> Iterator[Any]:
        with self.open("GET", route, **query) as answer:
            yield from lines_of(answer)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()


def lines_of(answer: HTTPResponse) -> Iterator[Any]:
    # Its own readline takes an answer that is broken off for one that has ended.
    rest = b""
    while piece := answer.read1(1 << 17):
        *whole, rest = (rest + piece).split(b"\n")
        for line in filter(None, whole):
            value = json.loads(line)
            if value.get("event", "failed") == "failed" and "error" in value:
                raise _from_answer(value)
            yield value
