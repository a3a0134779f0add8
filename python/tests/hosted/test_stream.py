"""The shell's streams."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

from driving import eventually, only

#: The driver with a quick heartbeat, and an SDK that prints.
HASTY = """
from sandtree.hosted import _lease, _openshell, _program
_lease.HEARTBEAT_SECONDS = 0.05
verify = _openshell.Driver.verify
_openshell.Driver.verify = lambda *words: print("chatter", flush=True) or verify(*words)
_program.main()
"""


def test_the_stream_is_exact_and_runs_both_ways_until_input_ends(cloud, drive):
    data = bytes(range(256)) + random.Random(0).randbytes(4 << 20)
    driver = drive().ready()
    driver.send(b"echo next; head -c %d >kit; echo note >&2; echo here; exec cat\n" % len(data))
    assert driver.receive(5) == b"next\n"
    driver.send(data)
    assert driver.receive(5) == b"here\n"
    assert (cloud.folder / "kit").read_bytes() == data

    for ping in (b"\0", b"\xff\xfe", b"\r\n", b"\x03\x04\x11\x13", b"\xe2\x82"):
        driver.send(ping)
        assert driver.receive(len(ping)) == ping
    with ThreadPoolExecutor(1) as thread:
        thread.submit(driver.send, data)
        assert driver.receive(len(data)) == data

    assert not cloud.deleted
    driver.send(b"last")
    driver.stdin.close()
    assert driver.ending() == (0, b"last", "note\n")
    assert cloud.deleted == cloud.created


@only("openshell")
def test_only_newlines_come_before_the_stream(cloud, drive):
    cloud.answers_creation.clear()
    driver = drive(program=(sys.executable, "-c", HASTY))
    assert driver.receive(3) == b"\n\n\n"
    cloud.answers_creation.set()
    driver.ready().send(b"sleep 0.3; exit\n")
    assert driver.ending() == (0, b"", "chatter\n")


@only("daytona", "vercel")
def test_output_that_the_service_drops_ends_the_stream(cloud, drive):
    cloud.dropped = 1
    driver = drive().ready()
    driver.send(b"echo lost\n")
    eventually(lambda: len(cloud.guests["shell"].frames) == 2)
    if cloud.service == "vercel":
        driver.send(b"echo after\n")
    assert "output was dropped" in driver.complaint()
    assert cloud.deleted == cloud.created


@only("daytona")
def test_a_broken_connection_loses_and_repeats_nothing(cloud, drive):
    cloud.broken = 1
    driver = drive().ready()
    driver.send(b"echo again; exit\n")
    assert driver.ending() == (0, b"again\n", "")
    assert cloud.broken is None
