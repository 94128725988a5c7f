"""A share for the local cache to stand in front of, and ways to tell what reached it."""

import json
import os
import re
import time
from contextlib import contextmanager

import pytest

from harness.commands import arguments, weir_run
from harness.stores import fuse_obstacle, unmount_lazily
from harness.timing import wait_until

SFTP_SERVER = "/usr/lib/openssh/sftp-server"
SETTLING_SECONDS = 2.2
"""After a change through Weir, calls on the name go to the source for a while."""


def backdate(root):
    """A file that has just changed is not copied."""
    yesterday = int(time.time()) - 86400
    for path in [*root.rglob("*"), root]:
        os.utime(path, (yesterday, yesterday), follow_symlinks=False)


@contextmanager
def over_sshfs(box, served, mounted, server=SFTP_SERVER):
    """sshfs keeps nothing itself, so whatever is stale is Weir's."""
    box.require("sshfs", SFTP_SERVER)
    if fuse_obstacle():
        pytest.skip(fuse_obstacle())
    link = box.root / "link"
    link.write_text(f"#!/bin/sh\nexec {server}\n")
    link.chmod(0o755)
    mounted.mkdir()
    options = f"ssh_command={link},dir_cache=no,attr_timeout=0,entry_timeout=0"
    box.start(["sshfs", "-f", "-o", options, f"server:{served}", mounted])
    wait_until(mounted.is_mount, "sshfs has mounted the share")
    try:
        yield mounted
    finally:
        unmount_lazily(mounted)


class Cache:
    """In front of `share`, which is the sandbox's `work` unless it is set."""

    def __init__(self, box):
        self.box = box
        self.share = box.work
        self.directory = box.root / "cache"
        self.folder = self.directory / "weir-cache-1"

    def options(self, more=""):
        return arguments(["--cache", self.directory, "--path", self.share], more)

    def command(self, command, options=""):
        return weir_run(self.options(options), command)

    def run(self, command, options="", **keywords):
        """The outcome also has the cache's `counts`."""
        outcome = self.box.measure(self.options(options), command, **keywords)
        outcome.counts = counts_in(outcome.stats)
        return outcome

    def manage(self, action, *words, **keywords):
        return self.box.run(arguments("weir cache", action, ["--cache", self.directory, *words]), **keywords)

    def usage(self):
        return json.loads(self.manage("usage --json").stdout)

    def copy_of(self, path):
        return self.folder / ".weir-copies" / (self.share / path).relative_to("/")

    def calls_on_the_share(self, command, options=""):
        """Runs a command. Returns its output, and the system calls of its run that name anything in the share."""
        self.box.require("strace")
        log = self.box.root / "calls"
        strace = ["strace", "-fqqy", "-s0", "-e", "trace=%file,%desc", "-o", log]
        outcome = self.box.run(arguments(strace, self.command(command, options)))
        assert outcome.warnings == []
        in_share = re.compile(f'["<]{re.escape(str(self.share))}/')
        return outcome.stdout, [line for line in log.read_text().splitlines() if in_share.search(line)]


def counts_in(stats):
    (counters,) = (stack["counters"] for stack in stats.document["stacks"] if "counters" in stack)
    return {name.removeprefix("cache_"): count for name, count in counters.items()}
