"""What sandtree asks of a driver, parsed once. Labels always name an owner, so no job can match every sandbox."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

MIB = 1 << 20


class Failure(Exception):
    """Its text is ready for the user."""


@dataclass(frozen=True)
class Job:
    name: str
    labels: dict[str, str]
    image: str | None
    memory: int | None
    cpus: float | None
    closed: bool
    seconds: int

    def mebibytes(self, least: int = 1) -> int | None:
        """The memory limit, rounded down."""
        if self.memory is None:
            return None
        if self.memory < least * MIB:
            raise Failure(f"cannot hold memory to {self.memory} bytes: the least is {least} MiB")
        return self.memory // MIB

    def millicpus(self, least: int) -> int | None:
        """The CPU limit in thousandths of a hardware thread, rounded down."""
        if self.cpus is None:
            return None
        # In binary, 1.001 * 1000 is a little under 1001.
        millis = math.floor(round(self.cpus * 1000, 6))
        if millis < least:
            raise Failure(f"cannot hold cpus to {self.cpus:g}: the least is {least / 1000:g}")
        return millis

    def check_reported(self, *, closed: bool, mebibytes: float | None, cpus: float | None) -> None:
        """A limit that was asked for and is not reported counts as not held."""
        if closed != self.closed:
            raise Failure(f"the sandbox's network is not reported as {'closed' if self.closed else 'open'}")
        if self.memory is not None and (not mebibytes or mebibytes * MIB > self.memory):
            raise Failure(f"the sandbox's memory is reported as {mebibytes} MiB, not within {self.memory} bytes")
        if self.cpus is not None and (not cpus or cpus > self.cpus):
            raise Failure(f"the sandbox's cpus are reported as {cpus}, not within {self.cpus:g}")


class Request:
    """The JSON of SANDTREE_JOB. Each operation reads only the fields that it needs."""

    def __init__(self, text: str | None) -> None:
        try:
            fields = json.loads(text or "")
        except ValueError:
            fields = None
        if not isinstance(fields, dict):
            raise Failure("SANDTREE_JOB does not hold a JSON object; sandtree sets it when it runs a driver")
        self._fields: dict[str, Any] = fields

    def name(self) -> str:
        return self._text("name")

    def labels(self, *also: str) -> dict[str, str]:
        labels = self._table("labels")
        for key in ("sandtree-owner", *also):
            if not labels.get(key):
                raise _invalid("labels", f"hold {key}")
        return labels

    def options(self, known: tuple[str, ...]) -> Mapping[str, str]:
        options = self._table("options")
        for key in options:
            if key not in known:
                raise Failure(f"unknown option {key!r}; the options are {', '.join(known)}")
        return options

    def job(self) -> Job:
        network, seconds, memory = self._fields.get("network"), self._amount("seconds"), self._amount("memory")
        if network not in ("closed", "open"):
            raise _invalid("network", 'be "closed" or "open"')
        if not isinstance(seconds, int):
            raise _invalid("seconds", "be a whole number")
        return Job(
            name=self.name(),
            labels=self.labels("sandtree-sandbox", "sandtree-terms"),
            image=None if self._fields.get("image") is None else self._text("image"),
            memory=None if memory is None else int(memory),
            cpus=self._amount("cpus"),
            closed=network == "closed",
            seconds=seconds,
        )

    def _text(self, field: str) -> str:
        value = self._fields.get(field)
        if not isinstance(value, str) or not value:
            raise _invalid(field, "be a string that is not empty")
        return value

    def _table(self, field: str) -> dict[str, str]:
        value = self._fields.get(field, {})
        if not isinstance(value, dict) or not all(isinstance(it, str) for it in value.values()):
            raise _invalid(field, "be an object of strings")
        return value

    def _amount(self, field: str) -> int | float | None:
        value = self._fields.get(field)
        if value is None:
            return None
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 2**64:
            raise _invalid(field, "be a positive number")
        return value


def _invalid(field: str, must: str) -> Failure:
    return Failure(f"{field} in SANDTREE_JOB must {must}")
