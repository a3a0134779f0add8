"""Loaded into each driver under test. It stops, and notes, any attempt of Python's to reach a host but loopback."""

import os
import sys


def fence(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        with open(os.environ["SANDTREE_TEST_STRAYS"], "a") as strays:
            print(host, file=strays)
        raise OSError(f"{host} is not the stand-in")


sys.addaudithook(fence)
