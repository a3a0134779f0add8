"""E2B's SDK as its users write it. The environment points it at the test's gateway."""

import asyncio
import io
import os
import time
from contextlib import contextmanager

import e2b
from e2b import AsyncSandbox, FileType, PtySize, Sandbox, SandboxQuery


@contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def eventually(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def commands(box):
    run = box.commands.run
    assert run("pwd; echo $HOME $GIVEN $OWN", envs={"OWN": "é"}).stdout == "/home/user\n/home/user yes é\n"
    assert run("pwd", cwd="/tmp", user="user").stdout == "/tmp\n"
    assert run("pwd", cwd="~").stdout == "/home/user\n"
    pieces = []
    with raises(e2b.CommandExitException, "code 3"):
        run("echo out; echo err >&2; exit 3", on_stdout=pieces.append, on_stderr=pieces.append)
    assert sorted(pieces) == ["err\n", "out\n"]
    assert len(run("head -c 3000000 /dev/zero | tr '\\0' x").stdout) == 3_000_000
    with raises(e2b.TimeoutException):
        run("sleep 600", timeout=0.5)
    eventually(lambda: not box.commands.list())
    with raises(e2b.SandboxException):
        run("true", user="nobody-here")
    with raises(e2b.InvalidArgumentException, "gone"):
        run("true", cwd="/gone")

    reader = run("echo $$; cat", background=True, stdin=True)
    assert [(process.pid, process.args[-1]) for process in box.commands.list()] == [(reader.pid, "echo $$; cat")]
    assert next(iter(reader))[0] == f"{reader.pid}\n"
    reader.disconnect()
    again = box.commands.connect(reader.pid)
    box.commands.send_stdin(reader.pid, "one ")
    box.commands.stream_input(reader.pid, ["two ", b"three"])
    box.commands.close_stdin(reader.pid)
    assert again.wait().stdout == "one two three"

    sleeper = run("sleep 600", background=True)
    assert sleeper.kill() and not box.commands.kill(sleeper.pid)
    with raises(e2b.CommandExitException):
        sleeper.wait()


def terminal(box):
    shell, shown = box.pty.create(PtySize(rows=24, cols=80)), []
    box.pty.resize(shell.pid, PtySize(rows=30, cols=100))
    box.pty.send_stdin(shell.pid, b"stty size; echo $TERM; exit\n")
    assert shell.wait(on_pty=shown.append).exit_code == 0
    assert b"30 100\r\nxterm-256color\r\n" in b"".join(shown), shown


def files(box):
    files, blob = box.files, os.urandom(2_000_000)
    written = files.write("d/é x.txt", "text")
    assert (written.name, written.path, written.type) == ("é x.txt", "/home/user/d/é x.txt", FileType.FILE)
    assert files.read("~/d/é x.txt") == box.commands.run("cat d/*").stdout == "text"
    files.write_files([{"path": "d/one", "data": b"1"}, {"path": '/tmp/"two', "data": ""}])
    assert (files.read("d/one"), files.read('/tmp/"two')) == ("1", "")
    for options in [{}, {"gzip": True}]:
        files.write("blob", io.BytesIO(blob), **options)
        assert files.read("blob", format="bytes", **options) == b"".join(files.read("blob", format="stream")) == blob
    assert files.make_dir("d/e/f") and not files.make_dir("d/e/f")
    assert [(it.name, it.type) for it in files.list("d", depth=2)][:2] == [("e", FileType.DIR), ("f", FileType.DIR)]
    moved = files.rename("d/one", "d/e/moved")
    assert (moved.size, moved.permissions, moved.mode) == (1, "-rw-r--r--", 0o644)
    assert abs(files.get_info("d/e/moved").modified_time.timestamp() - time.time()) < 600

    watcher, seen = files.watch_dir("d", recursive=True), set()
    box.commands.run("echo x >d/e/new; rm d/e/moved")
    wanted = {("e/new", "create"), ("e/new", "write"), ("e/moved", "remove")}
    eventually(lambda: seen.update((it.name, it.type.value) for it in watcher.get_new_events()) or wanted <= seen)
    watcher.stop()
    files.remove("d")
    assert not files.exists("d") and files.exists("blob")
    for missing in [files.read, files.list, files.get_info, files.watch_dir]:
        with raises(e2b.FileNotFoundException):
            missing("d")


def lifecycle(box):
    others = [Sandbox.create(metadata={"team": "a b&c=%20"}) for _ in range(3)]
    pages, found = Sandbox.list(SandboxQuery(metadata={"team": "a b&c=%20"}), limit=2), []
    while pages.has_next:
        found += [info.sandbox_id for info in pages.next_items()]
    assert found == [other.sandbox_id for other in reversed(others)], found
    assert Sandbox.connect(box.sandbox_id).files.exists("blob") and box.files.exists("blob")
    assert not others[0].files.exists("blob")
    assert box.get_info().metadata == {"job": "x"}

    stranger = {"api_key": os.environ["OTHER_KEY"]}
    assert not Sandbox.kill(box.sandbox_id, **stranger) and not Sandbox.list(**stranger).next_items()
    with raises(e2b.NotFoundException):
        Sandbox.connect(box.sandbox_id, **stranger)
    with raises(e2b.AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)

    others[0].set_timeout(1)
    eventually(lambda: not others[0].is_running())
    running = others[1].commands.run("sleep 600", background=True)
    assert [other.kill() for other in others] == [False, True, True]
    for gone in [running.wait, lambda: others[1].files.read("a")]:
        with raises(e2b.SandboxException, "not found"):
            gone()


def templates_and_refusals(box):
    with Sandbox.create("small") as small, Sandbox.create("project") as own:
        assert small.commands.run("cat /from-image; pwd").stdout == "yes\n/home/user\n"
        assert own.files.read("d/b") == "b\n"
    with raises(e2b.SandboxException, "no template named"):
        Sandbox.create("unknown")
    with raises(e2b.SandboxException, "can only narrow"):
        Sandbox.create(network={"allow_out": ["a.test"], "deny_out": ["0.0.0.0/0"]})
    for lacking in [box.pause, box.get_metrics, lambda: Sandbox.create(lifecycle={"on_timeout": "pause"})]:
        with raises(e2b.SandboxException, "does not support"):
            lacking()


async def asynchronously():
    async with await AsyncSandbox.create(allow_internet_access=False) as box:
        events = asyncio.Queue()
        watcher = await box.files.watch_dir(".", events.put_nowait)
        # These end only if they run side by side.
        scripts = ["touch one; until test -e two; do sleep 0.05; done", "until rm one; do sleep 0.05; done; touch two"]
        await asyncio.gather(*map(box.commands.run, scripts))
        assert (await events.get()).name == "one"
        await watcher.stop()


with Sandbox.create(timeout=900, envs={"GIVEN": "yes"}, metadata={"job": "x"}) as sandbox:
    for part in [commands, terminal, files, lifecycle, templates_and_refusals]:
        part(sandbox)
asyncio.run(asynchronously())
print("done")
