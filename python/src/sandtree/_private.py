"""A gateway for this process alone. It ends with this process however that ends, and so do its sandboxes' processes.

Sandboxes that have the same project, policy and environment share one, for as long as any of them is open.
"""

from __future__ import annotations

import json
import os
import secrets
import shutil
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

from .errors import InvalidRequest, SandtreeError, _from_answer

#: These flags take no value.
_SWITCHES = ("frozen", "nested", "in_place")

#: These are no part of a policy.
_GATEWAYS_OWN = ("listen", "project", "template", "host", "owner", "json", "help", "max_upload", "allow_merge")

_lock = threading.Lock()
_running: dict[object, PrivateGateway] = {}


@cache
def _installed() -> str | None:
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("sandtree") or []:
            if file.parts[-2:] == ("bin", "sandtree"):
                return os.path.abspath(str(file.locate()))
    return None


def binary() -> str:
    found = os.environ.get("SANDTREE_BINARY") or _installed() or shutil.which("sandtree")
    if not found or not os.access(found, os.X_OK):
        raise SandtreeError(
            "binary_missing", "cannot find the sandtree program", "install the wheel, or set SANDTREE_BINARY"
        )
    return found


def flags_of(policy: Mapping[str, Any]) -> Iterator[str]:
    for key, given in policy.items():
        if key.replace("-", "_") in _GATEWAYS_OWN or not key.replace("-", "_").isidentifier():
            raise InvalidRequest("usage", f"{key} is no key of a policy", "`sandtree policy schema` lists them")
        flag = "--" + key.replace("_", "-")
        for value in given if isinstance(given, list | tuple | set) else [given]:
            if key in _SWITCHES and isinstance(value, bool):
                yield from [flag] * value
            elif value is not None:
                yield f"{flag}={str(value).lower() if isinstance(value, bool) else value}"


class PrivateGateway:
    def __init__(self, key: object, flags: tuple[str, ...]) -> None:
        folder = os.environ.get("XDG_RUNTIME_DIR", "")
        self._socket = os.path.join(
            folder if os.access(folder, os.W_OK) else "/tmp", f"sandtree-{secrets.token_hex(8)}"
        )
        self._key, self._users, self._owner, self.url = key, 0, os.getpid(), f"unix://{self._socket}"
        own = ["serve", "--json", f"--owner={self._owner}", f"--listen={self._socket}", "--max-upload=1024G"]
        # Ctrl-C is Python's. In its own session, the gateway stays to clean up.
        self._process = subprocess.Popen(
            [binary(), *own, *flags],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdout and self._process.stderr
        with self._process.stdout as answers, self._process.stderr as words:
            answer = json.loads(answers.readline() or "{}")
            if "urls" not in answer:
                said = words.read().decode(errors="replace").removeprefix("error[usage]: ").partition("\n")[0]
                self._process.wait()
                unknown = {"code": "usage", "message": said, "hint": "`sandtree policy schema` lists a policy's keys"}
                raise _from_answer({"error": answer.get("error", unknown)})

    @classmethod
    def acquire(cls, flags: tuple[str, ...]) -> PrivateGateway:
        key = (flags, os.getcwd(), frozenset(os.environb.items()))
        with _lock:
            gateway = _running.get(key)
            if gateway is None or gateway._process.poll() is not None:
                gateway = _running[key] = cls(key, flags)
            gateway._users += 1
            return gateway

    def release(self) -> None:
        with _lock:
            self._users -= 1
            if self._users or self._owner != os.getpid():
                return
            if _running.get(self._key) is self:
                del _running[self._key]
        self._process.kill()
        self._process.wait()
        with suppress(FileNotFoundError):
            os.unlink(self._socket)


def _forget() -> None:
    global _lock
    _lock = threading.Lock()
    _running.clear()


os.register_at_fork(after_in_child=_forget)
