"""Looks at the state of a daemon's stacks, in `weir ls`, its log and its metrics."""

import http.client
import json
import re

from harness.commands import arguments
from harness.timing import AT_ONCE, wait_until


def states(box):
    """By name, each stack's state."""
    listed = json.loads(box.run("weir ls --json").stdout)
    return {each["mount"]: each.get("state", "running") for each in listed.get("unavailable", []) + listed["stacks"]}


def await_state(box, name, state):
    """None means that it is not listed."""
    wait_until(lambda: states(box).get(name) == state, f"{name} is {state}")


class WatchedDaemon:
    """A daemon with metrics, whose log is a file. `prefix` is a command that it runs under."""

    def __init__(self, box, options="", prefix=()):
        self.box = box
        self.command = arguments(prefix, "weir daemon --metrics 0", options)
        self.log_file = box.root / "daemon.log"
        self.start()

    def start(self):
        with self.log_file.open("w") as log:
            self.process = self.box.start(self.command, stdin=None, stdout=None, stderr=log)
        wait_until(lambda: "is listening" in self.log() or self.process.poll() is not None, "the daemon answers")
        assert self.process.returncode is None, self.log()

    def kill(self):
        self.process.kill_group()

    def terminate(self):
        self.process.terminate()
        return self.process.wait(AT_ONCE)

    def log(self):
        return self.log_file.read_text()

    def metrics(self):
        port = int(re.search(r":(\d+)/metrics", self.log())[1])
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=AT_ONCE)
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()

    def is_failed_in_metrics(self, name):
        return re.search(rf'^weir_stack_failed{{stack="{re.escape(name)}"}} (\d)$', self.metrics(), re.M)[1] == "1"
