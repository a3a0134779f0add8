"""A sandbox, as a client of a gateway."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Self

from ._calls import USUAL_OUTPUT, Background, Command, Input, Path, Stream, chunks_of, describe
from ._http import Client
from ._private import PrivateGateway, flags_of
from ._results import Artifact, Diff, Entry, Json, Result, ToolResult
from .errors import InvalidRequest, SandboxGone, TooLarge, UnmergedWork

OnConflict = Literal["markers", "ours", "theirs"]

_GRANTS = ("allow_host", "secret", "ssh_agent", "host_port", "nested")


class _Job:
    """What the sandboxes of one tree share."""

    def __init__(self, where: Path | None, token: str | None, asked: Json) -> None:
        self.gateway: PrivateGateway | None = None
        self.is_closed, self.owner = False, os.getpid()
        if isinstance(where, str) and re.match(r"\w+://", where):
            self.client = Client(where, token or os.environ.get("SANDTREE_TOKEN"))
        else:
            if where == "":
                raise InvalidRequest("usage", "the folder is an empty string", 'write "." for the current one')
            if asked["project"] or token:
                raise InvalidRequest("usage", "project and token are for a gateway's URL", "give the folder first")
            policy = {**asked["policy"], **({"image": asked["template"]} if asked["template"] else {})}
            # A value in a program's arguments could be read by any user.
            variables = {"env": policy.pop("env")} if isinstance(policy.get("env"), Mapping) else {}
            # No flag takes away what the user's config grants, so these narrow the job instead.
            withdrawn = {key: policy.pop(key) for key in _GRANTS if policy.get(key) in ([], (), False)}
            project = [] if where is None else [f"--project=project={os.path.abspath(os.path.expanduser(where))}"]
            self.gateway = PrivateGateway.acquire((*project, *flags_of(policy)))
            self.client, asked = (
                Client(self.gateway.url, None),
                {**asked, "template": None, "policy": variables | withdrawn},
            )
        try:
            self.id: str = self.client.json("POST", "/jobs", asked)["id"]
        except BaseException:
            self.leave()
            raise

    def leave(self) -> None:
        self.is_closed = True
        self.client.close()
        if self.gateway:
            self.gateway.release()


class Sandbox:
    """A confined, copy-on-write view of a project. It starts on first use, and can be used from several threads.

    `where` is a folder of the project, a gateway's URL, or `None` for an empty workspace. With a URL, `project` and
    `image` are names that the gateway offers, and `policy` can only narrow. `ttl` is in seconds.
    """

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
        asked = {"project": project, "template": image and os.fspath(image), "policy": dict(policy or {}), "ttl": ttl}
        job = _Job(where, token, {**asked, "labels": dict(labels or {}), "keep": "everything" if keep else None})
        self._adopt(job, job.id, keep)

    def _adopt(self, job: _Job, name: str, keeps: bool) -> Self:
        self._job, self._keeps, self._path = job, keeps, f"/jobs/{job.id}/sandboxes/{name}"
        #: As the command line knows it.
        self.name = name
        return self

    def __repr__(self) -> str:
        return f"<Sandbox {self.name}>"

    @property
    def _client(self) -> Client:
        if self._job.is_closed:
            raise SandboxGone("job_ended", f"{self._job.id} has been closed", "make another sandbox")
        return self._job.client

    def _ask(self, method: str, route: str, body: Any = None, **query: Any) -> Any:
        return self._client.json(method, self._path + route, body, **query)

    def exec(
        self,
        command: Command,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        stdin: Input | None = None,
        timeout: float | None = None,
        check: bool = False,
        parallel: bool = False,
        max_output: int = USUAL_OUTPUT,
        on_stdout: Callable[[str], object] | None = None,
        on_stderr: Callable[[str], object] | None = None,
    ) -> Result:
        """Runs a script, whose folder and exported variables carry to the next call, or a list of words with no shell.

        A failure, a timeout or a lack of memory is in the result, unless `check`. It waits for the sandbox's earlier
        commands, unless `parallel`.
        """
        asked = describe(command, cwd, env, user=user, timeout=timeout, parallel=parallel)
        with Stream(self._client, self._path, asked, stdin, max_output) as stream:
            for piece in stream if on_stdout or on_stderr else ():
                if tell := on_stdout if piece.stream == "stdout" else on_stderr:
                    tell(piece.text)
            return stream.wait().check() if check else stream.wait()

    def stream(
        self,
        command: Command,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        stdin: Input | None = None,
        timeout: float | None = None,
        parallel: bool = False,
        max_output: int = USUAL_OUTPUT,
    ) -> Stream:
        """As `exec`, but returns while the command runs."""
        asked = describe(command, cwd, env, user=user, timeout=timeout, parallel=parallel)
        return Stream(self._client, self._path, asked, stdin, max_output)

    def start(
        self,
        command: Command,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        timeout: float | None = None,
    ) -> Background:
        """Starts a command in the background, such as a server."""
        asked = describe(command, cwd, env, user=user, timeout=timeout, background=True)
        return Background(self._client, self._path, self._ask("POST", "/exec", asked)["call"])

    def read_bytes(self, path: Path, *, max_size: int | None = None) -> bytes:
        """A path is from the workspace, absolute, or with `~` from the sandbox's home."""
        with self._client.open("GET", f"{self._path}/file", path=os.fspath(path)) as answer:
            if max_size is not None and (answer.length or 0) > max_size:
                raise TooLarge(
                    "file_too_large", f"{path} has more than {max_size} bytes", "read a part, with a command"
                )
            return answer.read()

    def read_text(self, path: Path) -> str:
        return self.read_bytes(path).decode()

    def write(self, path: Path, data: Input) -> Entry:
        """Its folders are made. The file is left as it was unless all of `data` arrives."""
        kind = "application/octet-stream"
        with self._client.open("PUT", f"{self._path}/file", chunks_of(data), kind, path=os.fspath(path)) as answer:
            return Entry._of(json.loads(answer.read()))

    def stat(self, path: Path) -> Entry:
        return Entry._of(self._ask("GET", "/stat", path=os.fspath(path)))

    def ls(self, path: Path = ".", *, depth: int = 1) -> list[Entry]:
        return [Entry._of(entry) for entry in self._ask("GET", "/folder", path=os.fspath(path), depth=depth)]

    def remove(self, path: Path) -> None:
        """With all that is below it. What does not exist is no error."""
        self._ask("DELETE", "/file", path=os.fspath(path))

    def fork(
        self,
        name: str | None = None,
        *,
        policy: Mapping[str, Any] | None = None,
        scope: Sequence[str] = (),
        at: int | None = None,
        fresh_display: bool = False,
    ) -> Sandbox:
        """A child with all of this one's files. `scope` has the only paths that it can merge back."""
        asked = {"names": [name] if name else [], "policy": dict(policy or {}), "scope": _listed(scope), "at": at}
        child = self._ask("POST", "/fork", {**asked, "fresh_display": fresh_display})["children"][0]
        return object.__new__(Sandbox)._adopt(self._job, child, keeps=False)

    def diff(self, paths: Sequence[Path] = (), *, ignored: bool = False, allow_protected: bool = False) -> Diff:
        return Diff._of(
            self._ask("GET", "/diff", path=_listed(paths), ignored=ignored, allow_protected=allow_protected)
        )

    def patch(self, paths: Sequence[Path] = (), *, ignored: bool = False, allow_protected: bool = False) -> str:
        """For `git apply`. Bytes that are not UTF-8 are escaped as in `os.fsdecode`."""
        query = {"path": _listed(paths), "ignored": ignored, "allow_protected": allow_protected}
        return self._client.read(f"{self._path}/patch", **query).decode(errors="surrogateescape")

    def merge(
        self,
        paths: Sequence[Path] = (),
        *,
        check: str | None = None,
        expect: str | None = None,
        on_conflict: OnConflict | None = None,
        ignored: bool = False,
        allow_protected: bool = False,
    ) -> Diff:
        """Brings a fork's work into its parent, and a root's into the project, if the script `check` passes on it."""
        asked = {"paths": _listed(paths), "check": check, "expect": expect, "on_conflict": on_conflict}
        return Diff._of(self._ask("POST", "/merge", {**asked, "ignored": ignored, "allow_protected": allow_protected}))

    def undo(self, *, on_conflict: OnConflict | None = None) -> Diff:
        """Takes back the last call or merge that changed this sandbox."""
        return Diff._of(self._ask("POST", "/undo", {"on_conflict": on_conflict}))

    def allow(self, *hosts: str) -> None:
        self._ask("POST", "/policy/allow", {"hosts": hosts})

    def deny(self, *hosts: str) -> None:
        self._ask("POST", "/policy/deny", {"hosts": hosts})

    def events(self, *, after: int = 0) -> list[Json]:
        """Its log, as `sandtree log --json` has it."""
        return list(self._lines("/events", after=after))

    def _lines(self, route: str, **query: Any) -> Iterator[Json]:
        return self._client.lines(self._path + route, **query)

    def artifacts(self) -> list[Artifact]:
        """The files that it has written to `$SANDTREE_ARTIFACTS`."""
        stored = self._ask("GET", "/artifacts")["stored"]
        return [Artifact(it["name"], it["mime"], it["size"], it.get("title")) for it in stored]

    def read_artifact(self, name: str) -> bytes:
        return self._client.read(f"{self._path}/artifact", name=name)

    def export(self, file: Path) -> None:
        """Writes the record of this sandbox and its forks to a file of the host, as a log of Inspect AI."""
        contents = self._client.read(f"{self._path}/export")
        with open(file, "wb") as out:
            out.write(contents)

    def tools(self) -> list[Json]:
        """The definitions of its tools, each with `name`, `description` and `inputSchema`, as MCP has them."""
        left_out = ["claim"] + ([] if self._ask("GET", "/policy")["display"] else ["browser", "computer"])
        return [tool for tool in self._client.json("GET", "/tools")["tools"] if tool["name"] not in left_out]

    def call_tool(self, name: str, arguments: Mapping[str, Any] | None = None) -> ToolResult:
        """What a model has got wrong is in the result, for it to read."""
        if not name.isidentifier() or not name.isascii():
            return ToolResult(f"there is no tool {name!r}", is_error=True)
        try:
            return ToolResult._of(self._ask("POST", f"/tools/{name}", dict(arguments or {})))
        except (InvalidRequest, TooLarge) as error:
            return ToolResult(str(error), is_error=True)

    def stop(self) -> None:
        """Ends its processes and keeps its files. The next call starts it again."""
        self._ask("POST", "/stop")

    def keep(self) -> None:
        """Has `close` keep it. A fork lasts only as long as its root."""
        if self.name == self._job.id:
            self._client.json("PATCH", f"/jobs/{self.name}", {"keep": "everything"})
        self._keeps = True

    def discard(self, *, force: bool = False) -> None:
        """Drops it, with its forks. Without `force`, unmerged work raises `UnmergedWork` and nothing is dropped."""
        if self.name != self._job.id:
            self._ask("DELETE", "", force=force)
        elif force or not self.diff().report["has_unmerged_work"] and len(self._tree()) < 2:
            self._end(force=True)
        else:
            raise UnmergedWork("unmerged_work", f"{self.name} has unmerged work or forks", "merge it, or set force")

    def _tree(self) -> list[Json]:
        sandboxes: list[Json] = self._client.json("GET", f"/jobs/{self._job.id}/sandboxes")
        return sandboxes

    def _end(self, force: bool) -> None:
        client = self._client
        try:
            client.json("POST", f"/jobs/{self.name}/cancel", force=force)
        finally:
            self._job.leave()

    def close(self) -> None:
        """Ends its processes, and drops it with all its work unless it is to be kept. `with` does this."""
        with suppress(SandboxGone):
            if self.name == self._job.id:
                self._end(force=not self._keeps)
            elif self._keeps:
                self.stop()
            else:
                self.discard(force=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A process that was forked inside the `with` leaves it too.
        if self._job.owner == os.getpid():
            self.close()


def _listed(paths: Sequence[Path]) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
