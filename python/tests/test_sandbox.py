import io
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import Sleeper, eventually, listed, sandtree

from sandtree import Change, Sandbox, errors


@pytest.fixture(params=["private", "url"])
def box(request, project):
    where, token = request.getfixturevalue("gateway") if request.param == "url" else (".", None)
    with Sandbox(where, token=token) as sandbox:
        yield sandbox
    assert not listed()


def test_a_fork_is_merged_into_its_parent_and_the_project_stays_as_it_was(box, project):
    with box.fork() as child:
        child.exec("sed -i s/1/one/ a", timeout=600, check=True)
        assert (box.read_text("a"), child.diff().changes) == ("1\n2\n3\n", (Change("a", "modified"),))
        assert "+one\n" in child.patch("a")
        child.merge(expect=child.diff().hash, check="grep one a")
    assert (box.read_text("a"), (project / "a").read_text()) == ("one\n2\n3\n", "1\n2\n3\n")
    assert list(listed()) == [box.name]
    box.undo()
    assert not box.diff().changes and [it["event"] for it in box.events()].count("undo") == 1


def test_exec_takes_its_arguments(box):
    result = box.exec("cat - b; echo $WORD >&2; exit 3", cwd="d", env={"WORD": "é"}, stdin=b"\xff\n")
    assert (result.stdout_bytes, result.stderr, result.exit_code, result.ok) == (b"\xff\nb\n", "é\n", 3, False)
    assert box.exec(["echo", "$HOME"]).stdout == "$HOME\n"
    assert box.exec(["wc", "-c"], stdin=io.BytesIO(bytes(900_000))).stdout == "900000\n"
    assert box.exec(["no-such-program"]).exit_code == 127
    cut = box.exec("seq 100000", max_output=14)
    assert (cut.stdout, cut.truncated) == ("1\n2\n3\n4100000\n", True)


def test_a_timeout_is_reported_and_leaves_no_process(box):
    sleeper = Sleeper()
    assert box.exec(f"{sleeper} & wait", timeout=0.3).timed_out and not sleeper.is_running()
    assert not box.exec("exit 124", timeout=600).timed_out
    with pytest.raises(errors.TimedOut) as raised:
        box.exec(sleeper, timeout=0.3, check=True)
    assert pickle.loads(pickle.dumps(raised.value)).result.exit_code == 124


def test_a_lack_of_memory_is_reported(project):
    with Sandbox(policy={"memory": "64M"}) as box:
        assert not box.exec("head -c 1M /dev/zero | tail").out_of_memory
        result = box.exec("head -c 1G /dev/zero | tail")
        assert (result.out_of_memory, result.exit_code) == (True, 137)
        with pytest.raises(errors.OutOfMemory):
            result.check()


def test_output_comes_while_the_command_runs_in_whole_characters(box):
    script = r"printf 'a\303'; until test -e go; do sleep 0.02; done; printf '\251'; echo e >&2"
    with box.stream(script) as stream:
        assert next(stream).text == "a"
        box.write("go", "")
        assert sorted((piece.stream, piece.text) for piece in stream) == [("stderr", "e\n"), ("stdout", "é")]
        assert stream.wait().stdout == "aé"
    heard, sleeper = [], Sleeper()
    box.exec("echo out; echo err >&2", on_stderr=heard.append)
    assert heard == ["err\n"]
    with box.stream(sleeper):
        eventually(sleeper.is_running)
    eventually(lambda: not sleeper.is_running())
    with box.stream(sleeper) as stream, pytest.raises(errors.Cancelled):
        stream.kill()
        stream.wait()


def test_a_command_in_the_background(box):
    server = box.start(f"echo up; {Sleeper()}")
    eventually(lambda: server.output() == (b"up\n", b""))
    assert server.wait(0.05) is None
    server.kill()
    assert (server.wait().signal, box.start("exit 4").wait().exit_code) == (9, 4)


def test_files_and_artifacts(box, project):
    assert box.write("new/é?&#", b"\0\xff").path == f"{project}/new/é?&#"
    assert (box.read_bytes("new/é?&#"), [it.size for it in box.ls("new")]) == (b"\0\xff", [2])
    box.remove("new")
    with pytest.raises(FileNotFoundError, match="new"):
        box.stat("new")
    with pytest.raises(PermissionError):
        box.write("/usr/new", "x")
    box.exec("echo '# Done' >$SANDTREE_ARTIFACTS/report.md")
    assert [box.read_artifact(it.name) for it in box.artifacts()] == [b"# Done\n"]


def test_errors_have_types(box):
    one, two = box.fork("one"), box.fork("two")
    one.write("a", "one\n")
    two.write("a", "two\n")
    with pytest.raises(errors.CheckFailed):
        one.merge(check="false")
    one.merge()
    with pytest.raises(errors.MergeConflict) as raised:
        two.merge()
    assert raised.value.report["conflicts"][0]["path"] == "a"
    for sandbox in [two, box]:
        with pytest.raises(errors.UnmergedWork):
            sandbox.discard()
    two.close()
    with pytest.raises(errors.SandboxGone):
        two.exec("true")
    for mistake in [
        lambda: box.exec([]),
        lambda: box.exec("true", timeout=float("inf")),
        lambda: box.stat("\udcff"),
        lambda: Sandbox("http://localhost:x"),
    ]:
        with pytest.raises(errors.InvalidRequest):
            mistake()
    with pytest.raises(errors.Refused):
        box.fork(policy={"allow_host": ["a.test"]})


def test_threads_share_a_sandbox(box):
    with ThreadPoolExecutor(8) as pool:
        said = pool.map(lambda number: box.exec(["echo", str(number)], parallel=True).stdout, range(40))
        assert list(said) == [f"{number}\n" for number in range(40)]


def test_a_gateways_refusals(gateway):
    url, token = gateway
    with pytest.raises(errors.Unauthorized):
        Sandbox(url, token="st_wrong")
    with pytest.raises(errors.NotFound):
        Sandbox(url, token=token, image="unknown")
    with Sandbox(url, token=token) as box, Sandbox(url, token=token, project="none"):
        with pytest.raises(errors.QuotaExceeded):
            Sandbox(url, token=token)
        with pytest.raises(errors.TooLarge):
            box.write("a", bytes(1_100_000))
        with pytest.raises(errors.Refused):
            box.merge()
    with pytest.raises(errors.GatewayUnreachable):
        Sandbox("unix://absent")


@pytest.mark.parametrize("policy", [{"memroy": "1G"}, {"memory": "lots"}, {"listen": "80"}])
def test_a_mistake_in_the_policy_is_told_at_once(project, policy):
    with pytest.raises(errors.InvalidRequest, match=next(iter(policy))):
        Sandbox(".", policy=policy)


def test_the_policy_holds(project):
    with Sandbox(".", policy={"hide": ["a"], "read_only": "d", "env": {"WORD": "given"}, "nested": False}) as box:
        assert box.exec("cat a; echo x >d/b; echo $WORD $(cat d/b)").stdout == "given b\n"


def test_keep_leaves_it_for_the_command_line(project):
    sleeper = Sleeper()
    with Sandbox(project, keep=True) as box:
        box.write("new", "kept\n")
        box.start(sleeper)
    assert listed() == {box.name: "stopped"} and not sleeper.is_running()
    assert sandtree("exec", box.name, "--", "cat", "new") == "kept\n"
    sandtree("merge", "--rm", box.name)
    assert (project / "new").read_text() == "kept\n"
    with pytest.raises(errors.SandboxGone):
        box.exec("true")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_killing_python_ends_its_processes(project, how):
    one, two = Sleeper(), Sleeper()
    script = f"""if True:
        import signal
        from sandtree import Sandbox
        # What a shell starts in the background ignores it.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with Sandbox(".") as box:
            box.fork().start("{one}")
            box.exec("echo work >new; {two}")"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as python:
        eventually(two.is_running)
        python.send_signal(how)
    eventually(lambda: not one.is_running() and not two.is_running())
    # Only leaving `with` says that its work is not wanted.
    eventually(lambda: list(listed().values()) == ["stopped"] * (2 if how == signal.SIGKILL else 0))


def test_a_forked_process_and_a_signal_handler_do_it_no_harm(project):
    script = """if True:
        import os, signal, sys
        from sandtree import Sandbox
        def ring(*_):
            raise TimeoutError("mine")
        with Sandbox(".") as box:
            os.fork() or sys.exit()
            os.wait()
            signal.signal(signal.SIGALRM, ring)
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            try:
                box.exec("sleep 600")
            except TimeoutError as error:
                print(error, box.exec("cat d/b").stdout, end="")"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b"mine b\n"


def test_a_policy_takes_away_what_the_config_grants(tmp_path, monkeypatch):
    (tmp_path / "sandtree").mkdir()
    (tmp_path / "sandtree/config.toml").write_text("allow_host = ['a.test']\nnested = true\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for policy, is_granted in [({}, True), ({"allow_host": [], "nested": False}, False)]:
        with Sandbox(policy=policy) as box:
            assert box.exec("unshare --user true").ok == is_granted
            assert ("a.test" in sandtree("policy", "show", box.name)) == is_granted
