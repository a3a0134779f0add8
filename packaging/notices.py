#!/usr/bin/env python3
"""Prints the licences of the crates that are linked into sandtree. Run it in the checkout."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

PREFIXES = ("LICEN", "COPYING", "COPYRIGHT", "NOTICE", "UNLICENSE")


def cargo(*words: str) -> str:
    return subprocess.run(["cargo", *words, "--locked"], check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    tree = cargo("tree", "--package=sandtree", "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    holders: dict[str, list[str]] = defaultdict(list)
    for crate in json.loads(cargo("metadata", "--format-version=1", "--filter-platform=host-tuple"))["packages"]:
        if crate["source"] and (name := f"{crate['name']} v{crate['version']}") in linked:
            files = Path(crate["manifest_path"]).parent.iterdir()
            files_found = sorted(it for it in files if it.is_file() and it.name.upper().startswith(PREFIXES))
            for text in [it.read_text(errors="replace") for it in files_found] or [f"Licence: {crate['license']}"]:
                holders[text.strip()].append(name)
    for text, names in holders.items():
        print(f"==== {', '.join(names)}\n\n{text}\n")


if __name__ == "__main__":
    main()
