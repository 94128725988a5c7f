"""Counts a program's file I/O as the kernel sees it."""

import re

from harness.commands import arguments

# For each call, which of its descriptors it reads and which it writes.
DIRECTIONS = {
    **dict.fromkeys(["read", "pread64", "readv", "preadv", "preadv2"], ("read",)),
    **dict.fromkeys(["write", "pwrite64", "writev", "pwritev", "pwritev2"], ("write",)),
    "copy_file_range": ("read", "write"),
    "splice": ("read", "write"),
    "sendfile": ("write", "read"),
}
SUCCESSFUL_CALL = re.compile(r"(\w+)\((.*)\) += (\d+)$")
DESCRIPTOR_PATH = re.compile(r"\d+<([^>]*)>")


def trace(box, command):
    """Runs a command without Weir. Returns its outcome, and the bytes that it read and wrote under `work`."""
    box.require("strace")
    logs = box.root / "strace"
    logs.mkdir()
    strace = ["strace", "-ff", "-qq", "-y", "-s0", "-e", "trace=" + ",".join(DIRECTIONS), "-o", logs / "thread"]
    outcome = box.run(arguments(strace, command), status=None)

    moved = {"read": 0, "write": 0}
    lines = (line for log in logs.iterdir() for line in log.read_text().splitlines())
    for call in filter(None, map(SUCCESSFUL_CALL.match, lines)):
        for direction, path in zip(DIRECTIONS[call[1]], DESCRIPTOR_PATH.findall(call[2]), strict=False):
            if path.startswith(f"{box.work}/"):
                moved[direction] += int(call[3])
    return outcome, (moved["read"], moved["write"])
