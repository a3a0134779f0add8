"""The tests use the installed wheel. Each module has a home and a state folder of its own, and each test a project."""

import hashlib
import io
import json
import os
import random
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

SANDTREE = str(Path(sys.executable).with_name("sandtree"))
DEBIAN = Path("/usr/local/lib/sandtree-test-images/debian.tar")


def sandtree(*words):
    done = subprocess.run([SANDTREE, *words], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done
    return done.stdout


def listed(*flags):
    return {it["name"]: it["state"] for it in json.loads(sandtree("ls", "--json", *flags))}


def eventually(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def processes(key):
    """What `key` gives for each process that it can read."""
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            yield key(folder)
        except OSError:
            pass


class Sleeper(str):
    """A command that runs until it is killed, and that no other test's looks like."""

    def __new__(cls):
        return super().__new__(cls, f"sleep 9{random.randrange(10**8):08}")

    def is_running(self):
        return f"{self} ".replace(" ", "\0").encode() in processes(lambda it: (it / "cmdline").read_bytes())


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    root = tmp_path_factory.mktemp("user")
    (root / "home").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(root / "home"))
        patch.setenv("SANDTREE_HOME", str(root / "state"))
        patch.chdir(root / "home")
        yield root / "home"
    eventually(lambda: not any(processes(lambda it: (it / "cwd").readlink().is_relative_to(root / "state"))))


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    (folder / "d").mkdir(parents=True)
    (folder / "a").write_text("1\n2\n3\n")
    (folder / "d/b").write_text("b\n")
    monkeypatch.chdir(folder)
    commit = "git init -q && git add . && git -c user.name=Test -c user.email=test@example.com commit -qm start"
    subprocess.run(commit, shell=True, check=True)
    return folder


@pytest.fixture
def gateway(project):
    """Its URL, and a principal's token."""
    name = f"p{random.randrange(10**8)}"
    words = [SANDTREE, "serve", "--listen=0", "--project=.", "--json", "--max-upload=1M"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as server:
        yield json.loads(server.stdout.readline())["urls"][0], sandtree("token", "create", name, "--max-jobs=2").strip()
        server.kill()


@pytest.fixture(scope="session")
def debian(tmp_path_factory):
    """An image, as `docker save` writes one."""
    layer, path = DEBIAN.read_bytes(), tmp_path_factory.mktemp("image") / "debian.tar"
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "os": "linux",
        "config": {"Env": ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": ["debian:test"], "Layers": ["layer.tar"]}]
    files = {
        "layer.tar": layer,
        "config.json": json.dumps(config).encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    with tarfile.open(path, "w") as archive:
        for name, contents in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(contents)
            archive.addfile(entry, io.BytesIO(contents))
    return str(path)
