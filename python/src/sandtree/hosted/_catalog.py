"""What each service enforces and which options it takes. This needs no SDK."""

from __future__ import annotations

from dataclasses import dataclass

from ._job import Failure, Job


@dataclass(frozen=True)
class Entry:
    enforces: tuple[str, ...]
    options: tuple[str, ...]

    def admit(self, job: Job) -> None:
        asked = {
            "closed_network": job.closed,
            "open_network": not job.closed,
            "images": job.image is not None,
            "memory": job.memory is not None,
            "cpus": job.cpus is not None,
        }
        for ability, wanted in asked.items():
            if wanted and ability not in self.enforces:
                raise Failure(f"cannot give {ability}; it has {', '.join(self.enforces)}")


CATALOG = {
    "daytona": Entry(("closed_network", "open_network", "images", "memory", "cpus"), ("region", "user")),
    "modal": Entry(
        ("closed_network", "open_network", "images", "memory", "cpus"),
        ("app", "cloud", "environment", "region", "runtime"),
    ),
    # A policy names each host and program that may connect, and has no rule for all traffic.
    "openshell": Entry(("closed_network", "images", "memory", "cpus"), ("gateway", "workspace")),
    # It looks a name up in the project's own registry, where `python:3.13` is not what it is elsewhere.
    "vercel": Entry(("closed_network", "open_network", "memory", "cpus"), ("api_url", "image", "region")),
}
