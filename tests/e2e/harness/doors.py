"""The doors into a stack, what each cannot do, and a caller that makes the same file calls through any of them."""

import os
import select
import shutil
import time
import zlib
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto

import pytest

from harness.blocks import library_directory
from harness.bypass import require_filter
from harness.commands import as_user, weir_run
from harness.control import Control
from harness.modules import bucket
from harness.stores import mounted_in_kernel, on_image, write_stack
from harness.timing import AT_ONCE, wait_until

COUNTERS = ("read_bytes", "read_ops", "write_bytes", "write_ops", "sync_ops", "meta_ops")


class Feature(Enum):
    """What a case may need of a door or of a kind of stack."""

    SEES_EACH_CALL = auto()
    SEES_RESULTS = auto()
    SEES_LABELS = auto()
    KNOWS_THE_FILE = auto()
    PAYS_AFTERWARDS = auto()
    ADMITS_PIECES = auto()
    RUNS_EVERY_MODULE = auto()
    TRUSTS_THE_CALLER = auto()
    OUTLIVES_THE_DAEMON = auto()


# The reasons why a case is not generated. Each is by design, and is in the manual or a public header.
KIND_LACKS = {
    "inline": {Feature.RUNS_EVERY_MODULE: "a stack with `fault` is queued"},
    "queued": {},
    "store": {
        Feature.PAYS_AFTERWARDS: "a request to a store carries its data, so no more than that can move",
        Feature.TRUSTS_THE_CALLER: "a store enforces its limits, so it charges each request that it gets, as it is",
    },
}
FILTER_LACKS = {
    Feature.SEES_RESULTS: "the supervisor counts a read or a write before the thread makes it",
    Feature.ADMITS_PIECES: "the thread makes its call whole",
}
PERMITS_LACK = {
    Feature.KNOWS_THE_FILE: "a permit is for the path and the size that the program names",
    Feature.ADMITS_PIECES: "a permit is for a whole call",
}
FUSE_LACKS = {
    Feature.SEES_EACH_CALL: "the kernel answers some calls itself, cuts up large ones, and adds lookups",
    Feature.SEES_LABELS: "the kernel passes on no job and no context",
    Feature.PAYS_AFTERWARDS: "the kernel says how large each request is",
    Feature.ADMITS_PIECES: "the kernel sends the pieces of a direct call together, and decides its result",
    Feature.OUTLIVES_THE_DAEMON: "the kernel fails the open files of a FUSE server that has died",
}


@dataclass(frozen=True)
class Door:
    name: str
    kind: str
    """Of the stack: `inline` and `queued` end in passthrough, and `store` is LabFS."""
    program: str
    way: str
    """The first argument of programs/file_calls.c."""
    lacks: dict
    run_options: str | None = None
    """None if the program does not start under `weir run`."""

    def __str__(self):
        return f"{self.name}-{self.kind}"

    def has(self, feature):
        return feature not in self.lacks | KIND_LACKS[self.kind]


DOORS = [
    Door("interposer", "inline", "file_calls", "plain", {}, "--intercept preload"),
    Door("interposer", "queued", "file_calls", "plain", {}, "--intercept preload"),
    Door("interposer", "store", "file_calls", "plain", {}, "--intercept preload"),
    # A filtered program reaches a store only through FUSE.
    Door("filter", "inline", "file_calls-static", "plain", FILTER_LACKS, "--intercept seccomp"),
    Door("filter", "queued", "file_calls-static", "plain", FILTER_LACKS, "--intercept seccomp"),
    Door("libweir", "inline", "file_calls-libweir", "permits", PERMITS_LACK),
    Door("libweir", "queued", "file_calls-libweir", "permits", PERMITS_LACK),
    Door("libweir", "store", "file_calls-libweir", "store", {}),
    # A stack with `vfs` runs in the daemon, so none is inline. O_DIRECT keeps the page cache out of the counts.
    Door("fuse", "queued", "file_calls", "direct", FUSE_LACKS),
    Door("fuse", "store", "file_calls", "direct", FUSE_LACKS),
]


def every_door(*needs, kinds=tuple(KIND_LACKS), without=None):
    """Runs a test through each door that has these features. The test takes the fixture `stack`."""
    doors = [door for door in DOORS if door.kind in kinds and all(map(door.has, needs))]
    doors = [door for door in doors if without is None or not door.has(without)]
    assert doors, "no door can run this case"
    return pytest.mark.parametrize("door", doors, ids=str)


def pattern(size):
    """What a write of this size writes."""
    return (bytes(range(251)) * (size // 251 + 1))[:size]


def checksum(data):
    return zlib.adler32(data)


class Caller:
    """A running programs/file_calls.c, whose comment lists the calls."""

    def __init__(self, process):
        self.process = process
        self._unanswered = 0
        self._output = b""

    def send(self, *calls):
        self._unanswered += len(calls)
        self.process.say("\n".join(calls))

    def has_answered(self, timeout=0):
        """Whether every call that was sent has ended."""
        deadline = time.monotonic() + timeout
        while self._output.count(b"\n") < self._unanswered:
            if not select.select([self.process.stdout], [], [], max(deadline - time.monotonic(), 0))[0]:
                return False
            more = os.read(self.process.stdout.fileno(), 1 << 16)
            assert more, f"the caller has ended: {self.process.finish(None)}"
            self._output += more
        return True

    def await_first_result(self):
        assert select.select([self.process.stdout], [], [], AT_ONCE)[0], "no call has ended"

    def results(self):
        """Of the calls sent since the last results: each a number, or an errno's name."""
        assert self.has_answered(AT_ONCE), f"still waiting for {self._unanswered} results, after {self._output}"
        words, self._output, self._unanswered = self._output.decode().split(), b"", 0
        return [word if word.startswith("E") else int(word) for word in words]

    def call(self, *calls):
        self.send(*calls)
        return self.results()

    def prepare(self, *calls):
        """Makes calls that must succeed."""
        results = self.call(*calls)
        assert all(isinstance(result, int) for result in results), list(zip(calls, results, strict=True))

    def finish(self):
        return self.process.finish()


class Stack:
    """A daemon's stack behind one door. Its last module before the driver or the store is the bucket `limit`."""

    _has_filter = False

    def __init__(self, box, door, daemon, cleanup):
        self.box, self.door, self.daemon = box, door, daemon
        self._cleanup = cleanup
        is_real = door.kind != "store" and door.name != "fuse"
        self.path = box.work if is_real else box.root / "mnt/lab"
        box.mount_name = f"fs::{self.path}"
        self.control = Control(box)
        if door.name == "filter" and not Stack._has_filter:
            require_filter(box)
            Stack._has_filter = True

    def mount(self, *modules):
        box, door = self.box, self.door
        keys = {"allow": {"user": "*"}}
        if door.kind == "store":
            end = on_image(box, ["labfs"], "64MiB")
        else:
            end = [{"type": "passthrough"}]
            keys["execution"] = door.kind
        modules = [*modules, bucket(id="limit"), *end]
        if door.name != "fuse":
            self.control.call("mount", stack={"mount": box.mount_name, "modules": modules} | keys)
            return
        keys |= {"vfs": True} if door.kind == "store" else {"vfs": True, "backing": str(box.work)}
        file = write_stack(box, "stack", box.mount_name, modules, **keys)
        self._cleanup.enter_context(mounted_in_kernel(box, file, self.path))

    def caller(self, *calls, user=None, program=None, env=None):
        """Starts a caller, which has made these calls when this returns. `program` is a name for its executable."""
        box, door = self.box, self.door
        executable = box.programs / door.program
        if user is not None or program is not None:
            # Other users may not be able to reach the build tree.
            executable = shutil.copy(executable, box.root / (program or door.program))
        command = [executable, door.way, self.path]
        if door.run_options is not None:
            command = weir_run(door.run_options, command)
        if user is not None:
            command = as_user(user, command)
        caller = Caller(box.start(command, {"LD_LIBRARY_PATH": str(library_directory(box))} | (env or {})))
        caller.prepare("signals", *calls)
        return caller

    def limit(self, **options):
        self.control.on_stack("set", module="limit", options=options)

    def kill_daemon(self):
        self.daemon.kill_group()

    def restart_daemon(self):
        self.daemon = self.box.start_daemon()
        self.control = Control(self.box)

        def is_running():
            stacks = self.control.call("collect")["stacks"]
            return any(each["mount"] == self.box.mount_name for each in stacks)

        wait_until(is_running, "the stack is back")

    def waited(self):
        """The seconds that calls have waited for the limit."""
        return self.control.total("wait_seconds")

    def start_waiting(self, caller, call):
        """Returns once the call waits for the limit."""
        before = self.waited()
        caller.send(call)
        wait_until(lambda: self.waited() > before + 0.02 or caller.has_answered(), "the call waits")
        assert not caller.has_answered(), f"the limit did not hold the call: {caller.results()}"

    def counters(self, by_channel=None):
        """The stack's totals; or each channel's count of one counter."""
        channels = self.control.channels()
        if by_channel is not None:
            return Counter({name: channel[by_channel] for name, channel in channels.items()})
        return Counter({name: sum(channel[name] for channel in channels.values()) for name in COUNTERS})

    @contextmanager
    def counting(self, by_channel=None):
        """Yields a dict, which afterwards holds the counters that the block has changed, and by how much."""
        before, added = self.counters(by_channel), {}
        yield added
        after = self.counters(by_channel)
        added |= {name: after[name] - before[name] for name in after if after[name] != before[name]}
        if by_channel is None and not self.door.has(Feature.SEES_EACH_CALL):
            # The kernel decides when it looks names up and asks for attributes.
            added.pop("meta_ops", None)
