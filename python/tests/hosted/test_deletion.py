"""However a driver ends, its sandbox is deleted or it says that it may not be."""

import signal
import time

import pytest
from driving import NAME, eventually, only


def assert_deletes_in_time(cloud, driver):
    start = time.monotonic()
    status = driver.wait(60)
    assert time.monotonic() - start < 10
    assert status == 0, driver.stderr.read()
    assert len(cloud.deleted) == 1 and not cloud.boxes


def test_sigterm_deletes_even_with_output_stalled(cloud, drive):
    driver = drive().ready()
    driver.send(b"head -c 1000000 /dev/zero; exec sleep 600\n")
    assert driver.receive(1) == b"\0"
    driver.terminate()
    assert_deletes_in_time(cloud, driver)


@only("vercel")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_the_other_signals_delete_too(cloud, drive, number):
    driver = drive().ready()
    driver.send_signal(number)
    assert_deletes_in_time(cloud, driver)


@only("openshell")
def test_the_end_of_input_deletes_though_the_shell_goes_on(cloud, drive):
    driver = drive().ready()
    driver.send(b"exec sleep 600\n")
    driver.stdin.close()
    assert_deletes_in_time(cloud, driver)


@only("openshell")
def test_a_reader_that_has_gone_deletes(cloud, drive):
    driver = drive().ready()
    driver.stdout.close()
    driver.send(b"echo anyone\n")
    assert_deletes_in_time(cloud, driver)


def test_the_shells_end_deletes_and_its_failure_is_told(cloud, drive):
    driver = drive().ready()
    driver.send(b"echo bye; exit 3\n")
    assert driver.ending() == (1, b"bye\n", f"{cloud.service}: the shell in {NAME} ended with status 3\n")
    assert cloud.deleted == cloud.created


def test_a_sandbox_whose_creation_is_not_answered_is_found_and_deleted(cloud, drive):
    cloud.answers_creation.clear()
    driver = drive()
    eventually(lambda: cloud.created)
    driver.terminate()
    assert_deletes_in_time(cloud, driver)
    assert not cloud.guests


@only("openshell")
def test_the_driver_keeps_the_deadline_itself(cloud, drive):
    assert "reached its deadline of 2 s" in drive(seconds=2).complaint()
    assert len(cloud.deleted) == 1


def test_a_deletion_that_fails_is_a_failure(cloud, drive):
    cloud.refuses_deletion = True
    driver = drive().ready()
    driver.stdin.close()
    complaint = driver.complaint()
    assert f"{NAME} may still exist" in complaint and "not today" in complaint
