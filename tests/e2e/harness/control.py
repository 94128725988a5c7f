"""Talks to the control API directly, and keeps programs busy under a daemon."""

import json
import socket
import time

from harness.commands import python, weir_run
from harness.timing import AT_ONCE

WRITER = """
    import os, select, sys
    file = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
    calls = 0
    print("writing")
    while not select.select([0], [], [], 0)[0]:
        for _ in range(20):
            assert os.pwrite(file, bytes(512), 0) == 512
            calls += 1
    print(calls)
"""


class Control:
    def __init__(self, box):
        self.stack = box.mount_name
        deadline = time.monotonic() + AT_ONCE
        while True:
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.settimeout(AT_ONCE)
            if self.socket.connect_ex(str(box.weir_dir / "weir.sock")) == 0:
                break
            self.socket.close()
            assert time.monotonic() < deadline, "no daemon answers"
            time.sleep(0.002)
        self.lines = self.socket.makefile("rb")

    def exchange(self, message):
        self.socket.sendall(json.dumps(message).encode() + b"\n")
        return json.loads(self.lines.readline())

    def call(self, method, **params):
        answer = self.exchange({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        assert "result" in answer, answer
        return answer["result"]

    def on_stack(self, method, **params):
        return self.call(method, stack=self.stack, **params)

    def channels(self):
        return {channel["name"]: channel for channel in self.on_stack("collect")["stacks"][0]["channels"]}

    def total(self, counter):
        return sum(channel[counter] for channel in self.channels().values())


def start_writer(box, name, options=""):
    """Writes 512 bytes at a time until `stop_writer`, and fails if one call does."""
    writer = box.start([*weir_run(options, python(WRITER)), name])
    assert writer.hear() == "writing"
    return writer


def stop_writer(writer):
    """Returns the number of calls that it made."""
    return int(writer.finish(stdin="stop\n").stdout)


def restart(box, daemon, command="weir daemon", pause=0):
    daemon.kill_group()
    time.sleep(pause)
    return box.start(command, stdin=None, stdout=None, stderr=None)
