"""Usage, on x86-64: record.py RELEASE_BINARY >functions.txt

Lists the functions that the quick commands run, in the order of their first use, for build.rs. It runs a copy of the
binary that has a breakpoint at each function, in a throw-away home. It needs root, to follow sandtree's own processes.
"""

import ctypes
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

USER = 65534
WORK = r"""
set -e
mkdir -p .cargo/bin .rustup .npm .config/sandtree data project; cd project
git config --global user.name a; git config --global user.email a@example.com
git init -q; echo a >file; git add file; git commit -qm a; git gc -q
sandtree run -- true
sandtree run --name main -- true
sandtree exec main -- true; sandtree exec main -c 'echo b >file'; sandtree exec main -c true
sandtree fork main child; sandtree exec child -- true
echo 'hide = [".env", "*.pem"]
deny_command = ["git push"]' >../.config/sandtree/config.toml
for use in '"Bash", "tool_input": {"command": "cargo test 2>&1 | tail -n 2 && git status"}' \
    '"Read", "tool_input": {"file_path": "file"}' '"Edit", "tool_input": {"file_path": "file"}'; do
    echo '{"hook_event_name": "PreToolUse", "cwd": "'$PWD'", "tool_name": '"$use}" | sandtree hook claude
done
rm ../.config/sandtree/config.toml
sandtree run --read ../data --hide a --read-only file --env A=b -- true
sandtree run --allow-host example.test -- true
sandtree diff main; sandtree merge main; sandtree discard --force main
"""

TRACEME, PEEKTEXT, PEEKUSER, POKETEXT, POKEUSER, CONT, SETOPTIONS = 0, 1, 3, 4, 6, 7, 0x4200
# Forks, vforks, threads and execs; and they end with this process.
OPTIONS = 0x2 | 0x4 | 0x8 | 0x10 | 0x100000
INSTRUCTION_POINTER = 16 * 8
BREAKPOINT = 0xCC
EVERY_CHILD = 0x40000000

ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes, ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long

# By address: its size, and its names.
Functions = dict[int, tuple[int, list[str]]]


def output(*words: str) -> str:
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def functions_of(binary: str) -> Functions:
    found: Functions = {}
    for address, size, name in re.findall(r"^(\w+) (\w+) [tTwW] (\S+)$", output("nm", "-S", binary), re.MULTILINE):
        found.setdefault(int(address, 16), (int(size, 16), []))[1].append(name)
    return found


def start(home: Path) -> int:
    if pid := os.fork():
        os.waitpid(pid, 0)
        ptrace(SETOPTIONS, pid, 0, OPTIONS)
        ptrace(CONT, pid, 0, 0)
        return pid
    os.chdir(home)
    os.dup2(2, 1)
    # The kernel goes by the rights of this moment.
    ptrace(TRACEME, 0, 0, 0)
    os.setgroups([])
    os.setgid(USER)
    os.setuid(USER)
    os.execve("/bin/sh", ["sh", "-c", WORK], {"HOME": str(home), "PATH": f"{home}/bin:/usr/local/bin:/usr/bin:/bin"})


def first_uses(home: Path, first_bytes: dict[int, int]) -> list[int]:
    shell, used = start(home), dict[int, None]()
    while True:
        try:
            pid, status = os.waitpid(-1, EVERY_CHILD)
        except ChildProcessError:
            return list(used)
        if not os.WIFSTOPPED(status):
            if pid == shell and status != 0:
                sys.exit("a command has failed")
            continue
        if status >> 8 == signal.SIGTRAP:
            at = ptrace(PEEKUSER, pid, INSTRUCTION_POINTER, 0) - 1
            # A process that has been killed meanwhile has no mappings.
            for base in re.findall(r"^(\w+)-.*/bin/sandtree$", Path(f"/proc/{pid}/maps").read_text(), re.MULTILINE)[:1]:
                ptrace(POKETEXT, pid, at, ptrace(PEEKTEXT, pid, at, 0) & ~0xFF | first_bytes[at - int(base, 16)])
                ptrace(POKEUSER, pid, INSTRUCTION_POINTER, at)
                used[at - int(base, 16)] = None
        ptrace(CONT, pid, 0, 0 if os.WSTOPSIG(status) in (signal.SIGTRAP, signal.SIGSTOP) else os.WSTOPSIG(status))


def record(binary: str, functions: Functions) -> list[int]:
    code, first_bytes = bytearray(Path(binary).read_bytes()), {}
    offset, address = re.findall(r"LOAD +(\w+) (\w+).* R E ", output("readelf", "-lW", binary))[0]
    for function in functions:
        at = function - int(address, 16) + int(offset, 16)
        first_bytes[function], code[at] = code[at], BREAKPOINT
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        program = Path(name, "bin/sandtree")
        program.parent.mkdir()
        program.write_bytes(code)
        program.chmod(0o755)
        os.chown(name, USER, USER)
        return first_uses(Path(name), first_bytes)


def stem(name: str) -> str:
    """A name without its hash, which changes with the compiler and the dependencies."""
    return re.sub(r"17h[0-9a-f]{16}E.*", "17h", name)


def main(binary: str) -> None:
    functions = functions_of(binary)
    used = record(binary, functions)
    library = output("cc", "-print-file-name=libc.a").strip()
    members = {name: member for member, name in re.findall(r":(\S+\.o):\w+ [tTwW] (\S+)", output("nm", "-A", library))}
    unused: dict[str, int] = defaultdict(int)
    for size, names in (functions[address] for address in functions.keys() - set(used)):
        unused[stem(names[0])] += size
    # The hash stays where the rest of the name would bring much else along.
    names = [name for address in used for name in functions[address][1]]
    lines = [members.get(name) or (stem(name) if unused[stem(name)] < 2048 else name) for name in names]
    print("\n".join(dict.fromkeys(lines)))
    print(f"{len(used)} functions, {sum(functions[address][0] for address in used)} bytes", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1])
