"""The real Hermes Agent. It has an environment of its own, since it pins what the other extras cannot have."""

import json
import os
import subprocess

from conftest import Sleeper, eventually, listed, sandtree
from scripted import model, reply, results

CONFIG = """
model: {{provider: custom, default: scripted, base_url: "{url}", api_key: none, context_length: 200000}}
terminal: {{backend: sandtree}}
plugins: {{enabled: [{plugins}]}}
security: {{tirith_enabled: false}}
"""


def hermes(home, script, plugins="sandtree"):
    with model(script) as url:
        (home / ".hermes").mkdir(exist_ok=True)
        (home / ".hermes/config.yaml").write_text(CONFIG.format(url=url, plugins=plugins))
        words = [
            os.environ["SANDTREE_TEST_HERMES"],
            "-m",
            "hermes_cli.main",
            "-z",
            "LEAD",
            "-t",
            "terminal,file,delegation,code_execution",
        ]
        # Whatever else it would ask of the internet goes to the scripted model, which refuses it.
        variables = {**os.environ, "HTTPS_PROXY": url.removesuffix("/v1"), "NO_PROXY": "127.0.0.1"}
        return subprocess.run(words, env=variables, capture_output=True, text=True, timeout=300, check=True).stdout


def test_two_subagents_get_different_forks(project, home):
    (home / "private").write_text("of the host")
    heard = {}

    def lead(seen):
        forks = [it["subagent"] for it in json.loads(seen[3])] if len(seen) > 3 else []
        steps = [
            ("terminal", {"command": f"echo lead >shared; cat {home}/private"}),
            ("delegate_task", {"tasks": [{"goal": "WORKER one"}, {"goal": "WORKER two"}]}),
            ("terminal", {"command": "ls"}),
            ("subagent_work", {"action": "list"}),
            *[("subagent_work", {"action": "merge", "subagent": name}) for name in forks],
        ]
        return steps[len(seen)] if len(seen) < len(steps) else "All merged"

    def worker(name, seen):
        steps = [
            ("write_file", {"path": name, "content": f"by {name}\n"}),
            ("terminal", {"command": f"echo {name} >>/tmp/who; sleep 1; cat shared /tmp/who; ls"}),
        ]
        return steps[len(seen)] if len(seen) < len(steps) else "Done"

    def script(request):
        task = next(str(it["content"]) for it in request["messages"] if it["role"] == "user")
        if not request.get("tools"):
            return reply("A title")
        name = task.split("WORKER ")[1][:3] if "WORKER " in task else "lead"
        heard[name] = results(request)
        return reply(lead(heard[name]) if name == "lead" else worker(name, heard[name]))

    assert "All merged" in hermes(home, script), heard
    for name in ["one", "two"]:
        assert json.loads(heard[name][1])["output"].split() == ["lead", name, *sorted(["a", "d", "shared", name])], (
            heard
        )
    assert "No such file" in heard["lead"][0] and json.loads(heard["lead"][2])["output"].split() == ["a", "d", "shared"]
    eventually(lambda: list(listed().values()) == ["stopped"] * 3)
    assert not (project / "shared").exists()
    sandtree("merge", next(iter(listed())))
    assert [(project / name).read_text() for name in ["shared", "one", "two"]] == ["lead\n", "by one\n", "by two\n"]


def test_its_tools_see_the_sandboxs_files_and_not_the_hosts(project, home):
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": "HOSTS"}]})
    for file in [home / "private.ipynb", project / "own.ipynb"]:
        file.write_text(notebook)
    (project / "link").symlink_to("d/b")
    sleeper, heard = Sleeper(), []

    def kill():
        eventually(sleeper.is_running)
        return "process", {"action": "kill", "session_id": json.loads(heard[-1])["session_id"]}

    def last():
        eventually(lambda: not sleeper.is_running())
        return "Over"

    steps = [
        ("read_file", {"path": str(home / "private.ipynb")}),
        ("read_file", {"path": "a"}),
        ("terminal", {"command": "echo changed >a; sed -i s/HOSTS/OWN/ own.ipynb; rm link; touch link"}),
        ("read_file", {"path": "a"}),
        ("read_file", {"path": "own.ipynb"}),
        ("write_file", {"path": "link", "content": "written\n"}),
        ("execute_code", {"code": "print(6 * 7)"}),
        ("terminal", {"command": "sleep 600", "timeout": 1}),
        ("terminal", {"command": "cat link d/b"}),
        ("terminal", {"command": f"echo up; {sleeper}", "background": True}),
        kill,
        last,
    ]

    def script(request):
        if not request.get("tools"):
            return reply("A title")
        heard[:] = results(request)
        return reply(step() if callable(step := steps[len(heard)]) else step)

    assert "Over" in hermes(home, script), heard
    assert "HOSTS" not in "".join(heard) and "changed" in json.loads(heard[3])["content"] and "OWN" in heard[4], heard
    assert "42" in heard[6] and "gateway" not in heard[7] and json.loads(heard[8])["output"] == "written\nb", heard


def test_without_the_plugin_it_runs_nothing_on_the_host(project, home):
    def script(request):
        return reply("Over" if len(request["messages"]) > 2 else ("terminal", {"command": "touch ran"}))

    assert "Over" in hermes(home, script, plugins="")
    assert not (project / "ran").exists()
