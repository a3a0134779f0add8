"""Runs a driver as sandtree does."""

import json
import os
import select
import subprocess
import sys
import time
from pathlib import Path

import pytest

NAME = "sandtree-0123456789abcdef"
OWNER = {"sandtree-owner": "aa"}
LABELS = OWNER | {"sandtree-sandbox": "bb", "sandtree-terms": "cc"}
JOB = {"name": NAME, "labels": LABELS, "image": None, "memory": None, "cpus": None, "network": "closed", "seconds": 600}
GIB = 1 << 30
MODULE = (sys.executable, "-m", "sandtree.hosted")


def only(*services):
    return pytest.mark.parametrize("cloud", services, indirect=True)


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Driver(subprocess.Popen):
    def __init__(self, words, folder, environment, job):
        environment = environment | {
            "HOME": str(folder),
            "PYTHONPATH": f"{Path(__file__).with_name('fence')}:{os.environ['PYTHONPATH']}",
            "SANDTREE_JOB": json.dumps(job),
            "SANDTREE_TEST_STRAYS": str(folder / "strays"),
            "USERS_OWN": "hush",
        }
        pipe = subprocess.PIPE
        super().__init__(words, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=environment)

    def send(self, data):
        rest = memoryview(data)
        while rest:
            rest = rest[self.stdin.write(rest) :]

    def receive(self, size):
        data = bytearray()
        while len(data) < size:
            assert select.select([self.stdout], [], [], 60)[0], f"silent after {len(data)} bytes"
            chunk = self.stdout.read(size - len(data))
            assert chunk, self.stderr.read().decode()
            data += chunk
        return bytes(data)

    def ready(self):
        self.send(b"echo ready\n")
        while (first := self.receive(1)) == b"\n":
            pass
        assert first + self.receive(5) == b"ready\n"
        return self

    def ending(self):
        """Its status and what is left of its output. Its input stays open, since closing that would end it."""
        status = self.wait(60)
        return status, self.stdout.read(), self.stderr.read().decode()

    def answer(self):
        status, output, errors = self.ending()
        assert (status, errors) == (0, ""), errors
        return json.loads(output) if output else None

    def complaint(self):
        status, output, errors = self.ending()
        assert (status, output.strip(b"\n")) == (1, b""), errors
        assert 1 <= len(errors.splitlines()) <= 2 and "Traceback" not in errors, errors
        return errors
