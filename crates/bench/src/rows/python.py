"""Prints the seconds of each sample as JSON. Arguments: `exec COUNT PAUSE`, or `eval PROVIDER [CONFIG]`."""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from sandtree import Sandbox


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def commands(count: int, pause: float) -> list[list[float]]:
    with Sandbox(".") as box:
        contenders: list[Callable[[], object]] = [
            lambda: subprocess.run(["true"], check=True),
            lambda: box.exec("true", check=True),
            lambda: box.exec(["true"], check=True),
        ]
        box.exec("true")
        # The sandbox records its merge bases meanwhile.
        time.sleep(5)
        times: list[list[float]] = [[] for _ in contenders]
        block = 1 if pause else -(-count // 4)
        turns = list(range(len(contenders))) * -(-count // block)
        for turn in random.sample(turns, len(turns)):
            time.sleep(pause or 0.2)
            times[turn] += [timed(contenders[turn]) for _ in range(block)]
        return times


def evaluation(provider: str, config: str | None = None) -> list[list[float]]:
    import inspect_ai
    from inspect_task import doubling

    import sandtree.inspect_ai  # noqa: F401 (it registers the provider)

    def run() -> None:
        with tempfile.TemporaryDirectory() as logs:
            (log,) = inspect_ai.eval(doubling(provider, config), display="none", log_dir=logs)
            if not log.results or log.results.scores[0].metrics["accuracy"].value != 1:
                sys.exit(f"the samples have not passed: {log.error}")

    return [[timed(run)]]


kind, *words = sys.argv[1:]
print(json.dumps(commands(int(words[0]), float(words[1])) if kind == "exec" else evaluation(*words)))
