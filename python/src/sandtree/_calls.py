"""Commands that are under way."""

from __future__ import annotations

import base64
import codecs
import os
import secrets
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import IO, Any, Self

from ._http import Body, Client, Interrupt, cancelled, encode, interrupt, lines_of
from ._results import Json, Output, Result
from .errors import InvalidRequest, SandtreeError

Command = str | Sequence[str | os.PathLike[str]]
Input = str | bytes | IO[bytes] | IO[str]
Path = str | os.PathLike[str]

#: Of each stream, in bytes.
USUAL_OUTPUT = 16 << 20


def describe(command: Command, cwd: Path | None, env: Mapping[str, str] | None, **others: Any) -> Json:
    words = command if isinstance(command, str) else [os.fspath(word) for word in command]
    return {"command": words, "cwd": cwd and os.fspath(cwd), "env": dict(env or {}), **others}


def in_a_shell(script: str) -> list[str]:
    """For a script whose folder and variables are not to carry, and whose two streams are to be one."""
    return ["sh", "-c", 'exec 2>&1; command -v bash >/dev/null && exec bash -c "$1"; exec sh -c "$1"', "sh", script]


def chunks_of(data: Input) -> Iterator[bytes]:
    if isinstance(data, str | bytes | bytearray | memoryview):
        yield data.encode() if isinstance(data, str) else bytes(data)
    else:
        while chunk := data.read(1 << 18):
            yield chunk.encode() if isinstance(chunk, str) else chunk


def _form(asked: Json, stdin: Input, boundary: str) -> Iterator[bytes]:
    def head(name: str) -> bytes:
        return f'\r\n--{boundary}\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode()

    yield head("request")[2:] + encode(asked) + head("stdin")
    yield from chunks_of(stdin)
    yield f"\r\n--{boundary}--\r\n".encode()


def _bytes_of(piece: Json) -> bytes:
    return piece["text"].encode() if "text" in piece else base64.b64decode(piece["base64"])


class _Ends:
    """The head and the tail of a stream."""

    def __init__(self, room: int) -> None:
        self._room, self._kept, self.is_cut = room, bytearray(), False

    def add(self, data: bytes) -> None:
        self._kept += data
        if len(self._kept) > 2 * self._room:
            self.cut()

    def cut(self) -> bytes:
        if (excess := len(self._kept) - self._room) > 0:
            del self._kept[self._room // 2 : self._room // 2 + excess]
            self.is_cut = True
        return bytes(self._kept)


class Stream:
    """A command's output, as it comes. To close it before its end kills the command."""

    def __init__(self, client: Client, path: str, asked: Json, stdin: Input | None, max_output: int) -> None:
        if max_output < 0:
            raise InvalidRequest("usage", "max_output is negative")
        self._ends = {"stdout": _Ends(max_output), "stderr": _Ends(max_output)}
        self._decoders: dict[str, codecs.IncrementalDecoder] = {}
        self._result: Result | None = None
        self._interrupt = interrupt.get() or Interrupt()
        self._events = self._run(client, path, {**asked, "stream": True}, stdin)
        next(self._events)

    def _run(self, client: Client, path: str, asked: Json, stdin: Input | None) -> Generator[Json, None, None]:
        body: Body = encode(asked)
        kind = "application/json"
        if stdin:
            boundary = secrets.token_hex(16)
            body, kind = _form(asked, stdin, boundary), f"multipart/form-data; boundary={boundary}"
        with client.open("POST", f"{path}/exec", body, kind, cover=self._interrupt) as answer:
            yield {}
            yield from lines_of(answer)

    def _next(self) -> tuple[Any, bytes] | None:
        for event in self._events:
            if ends := self._ends.get(event["event"]):
                data = _bytes_of(event)
                ends.add(data)
                return event["event"], data
            if event["event"] == "ended":
                stdout, stderr = (each.cut() for each in self._ends.values())
                self._result = Result(
                    event["exit_code"],
                    stdout,
                    stderr,
                    event["signal"],
                    event["timed_out"],
                    tuple(hit["code"] for hit in event["denied"]),
                    any(each.is_cut for each in self._ends.values()),
                    event["call"],
                )
        return None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Output:
        if (piece := self._next()) is None:
            raise StopIteration
        name, data = piece
        decoder = self._decoders.setdefault(name, codecs.getincrementaldecoder("utf-8")("replace"))
        return Output(name, data, decoder.decode(data))

    def wait(self) -> Result:
        """The result has all of the output, whether or not that has been iterated over."""
        while self._next():
            pass
        if self._result is None:
            raise cancelled()
        return self._result

    def kill(self) -> None:
        """It can be called from another thread. Whatever still reads or waits gets `Cancelled`."""
        self._interrupt.set()

    def close(self) -> None:
        self._events.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Background:
    """A command that goes on by itself, until it ends or its sandbox is stopped."""

    def __init__(self, client: Client, path: str, call: int) -> None:
        self._client, self._path, self.call = client, f"{path}/calls/{call}", call

    def output(self) -> tuple[bytes, bytes]:
        """Its standard output and error so far, or their last megabytes."""
        pieces = list(self._client.lines(f"{self._path}/output"))
        stdout, stderr = (
            b"".join(_bytes_of(it) for it in pieces if it["event"] == name) for name in ["stdout", "stderr"]
        )
        return stdout, stderr

    def wait(self, timeout: float | None = None) -> Result | None:
        """`None` if it still runs after `timeout` seconds."""
        ended = self._client.json("GET", self._path, wait=2**31 if timeout is None else timeout)
        if ended["result"] == "running":
            return None
        if ended["result"] == "failed":
            raise SandtreeError(ended["code"], ended["message"], "start it again")
        signal, timed_out = ended.get("signal"), ended["result"] == "timed_out"
        code = 124 if timed_out else 128 + signal if signal else ended["status"]
        return Result(code, *self.output(), signal, timed_out, tuple(ended["limits"]), call=self.call)

    def kill(self) -> None:
        """Also kills all that it has started."""
        self._client.json("POST", f"{self._path}/kill")
