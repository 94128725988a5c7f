"""Verified load through every door, while clients, the daemon and the controller are killed. See scripts/soak."""

import os
import random
import signal
import time
from collections import Counter
from pathlib import Path

import pytest

from harness.blocks import NAME, mount_blocks, nbd_plugin
from harness.bypass import require_filter
from harness.caching import backdate, counts_in
from harness.commands import weir_run
from harness.control import Control, restart
from harness.controller import QUIET, policy_file
from harness.load import Client
from harness.modules import bucket, classifier
from harness.registers import FileRegister, Register
from harness.stats import Stats
from harness.stores import KEYS, file_stack, mount_point, mounted_in_kernel, write_stack
from harness.timing import wait_until
from harness.units import MIB

SECONDS = int(os.environ.get("WEIR_SOAK_SECONDS", 60))
SEED = int(os.environ.get("WEIR_SOAK_SEED", 1))
LINKED = "fs::/linked"
CACHED = "kv::/cached"
CACHED_FILES = "/cached"
LOOKS = max(5, SECONDS // 180)


def private_mib(process):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return round(int(status["RssAnon"].split()[0]) / 1024, 1)


def count_of(process, things):
    return len(os.listdir(f"/proc/{process.pid}/{things}"))


def shared_mappings(process):
    return sum(line.split()[1].endswith("s") for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines())


# By how much each may grow, and how it is measured. A heap takes some minutes to reach its width.
GAUGES = {
    "daemon's MiB": (4, lambda soak: private_mib(soak.daemon)),
    "daemon's descriptors": (2, lambda soak: count_of(soak.daemon, "fd")),
    "daemon's threads": (16, lambda soak: count_of(soak.daemon, "task")),
    "daemon's shared mappings": (2, lambda soak: shared_mappings(soak.daemon)),
    "controller's MiB": (1, lambda soak: private_mib(soak.controller)),
    "controller's descriptors": (2, lambda soak: count_of(soak.controller, "fd")),
    "segments and sockets": (2, lambda soak: len(os.listdir(soak.box.weir_dir))),
}


def share_clients(box):
    """Two runs, each with a profile, that share a local cache with room for half of the samples.

    In the daemon, a cache would have every client resolve its paths through FUSE, which does not outlast a kill.
    """
    share = box.root / "share"
    for name in "samples", "first", "second":
        (share / name).mkdir(parents=True)
    for number in range(256):
        (share / "samples" / str(number)).write_bytes(b"%8d" % number * 4096)
    backdate(share)
    cache = {"type": "local_cache", "directory": str(box.root / "copies"), "size": "4MiB", "ttl": "2s"}
    stack = write_stack(
        box, "share", f"fs::{share}", [{"type": "profile", "files": 64}, cache, {"type": "passthrough"}]
    )
    return [
        Client(box, "share", "share", share / "first", f"--stack {stack}"),
        Client(box, "filtered-share", "share", share / "second", f"--stack {stack} --intercept seccomp"),
    ]


class Soak:
    def __init__(self, box, daemon):
        self.box, self.daemon, self.chance = box, daemon, random.Random(SEED)
        self.faults = Counter()
        self.queued = f"fs::{box.root}/queued"
        lab = mount_point(box)
        for directory in (
            box.root / "queued",
            box.work / "filtered",
            box.root / "profiled",
            lab / "run",
            lab / "fuse",
            lab / "raced",
            lab / "linked",
        ):
            directory.mkdir()
        front = [classifier(), bucket(id="limit")]
        scheduler = {"id": "scheduler", "type": "priority"}
        box.mount(*front)
        box.mount(*front, scheduler, mount=self.queued)
        mount_blocks(box, *front, scheduler, {"type": "disk", "device": str(box.root / "disk.img"), "size": "4M"})
        disk = {"type": "disk", "device": str(box.root / "keys.img"), "size": "16M"}
        box.run(
            ["weir", "mount", write_stack(box, "keys", KEYS, [*front, {"type": "compress"}, {"type": "labkvs"}, disk])]
        )
        # Nothing stands before these stores, so their callers read from their shared caches.
        disk = {"type": "disk", "device": str(box.root / "cached.img"), "size": "16M"}
        box.run(["weir", "mount", write_stack(box, "cached", CACHED, [{"type": "labkvs"}, disk])])
        modules = [{"type": "labfs"}, {"type": "labkvs"}, disk | {"device": str(box.root / "cached-files.img")}]
        box.run(["weir", "mount", write_stack(box, "cached-files", f"fs::{CACHED_FILES}", modules)])
        box.run(["weir", "mount", write_stack(box, "link", LINKED, [{"type": "link", "to": f"fs::{lab}"}])])
        self.policies = policy_file(box, {"name": "jobs", "match": {"job": "*"}, "per": "job"}, capacity="100M")
        self.controller = box.start(["weir", "controller", self.policies], **QUIET)
        socket = box.root / "nbd.sock"
        box.start(["nbdkit", "-f", "-U", socket, nbd_plugin(box), NAME], **QUIET)
        wait_until(socket.exists, "nbdkit listens")
        self.clients = [
            Client(box, "inline", "files", box.work, ""),
            Client(box, "filtered", "files", box.work / "filtered", "--intercept seccomp"),
            Client(box, "queued", "files", box.root / "queued", ""),
            Client(box, "stored", "files", lab / "run", ""),
            Client(box, "fuse", "fuse", lab / "fuse"),
            Client(box, "keys", "keys", KEYS),
            Client(box, "blocks", "blocks", NAME),
            Client(box, "nbd", "nbd", socket),
            Client(box, "racers", "files", lab / "raced", "", "racers.py"),
            Client(box, "linked-racers", "files", "/linked/linked", "", "racers.py"),
            Client(box, "key-racers", "keys", KEYS, program="racers.py"),
            *share_clients(box),
            Client(box, "profiled", "files", box.root / "profiled", front=["weir", "profile", "--"]),
            Register(box, CACHED, 1),
            FileRegister(box, CACHED_FILES, 1),
        ]
        # These are not killed, since a last write could then land after those of a successor.
        self.writers = [
            Register(box, CACHED, 0, writers=1, readers=0),
            FileRegister(box, CACHED_FILES, 0, writers=1, readers=0),
        ]

    def kill_client(self):
        self.chance.choice(self.clients).replace()

    def stop_client(self):
        self.chance.choice(self.clients).freeze()

    def kill_daemon(self):
        self.daemon = restart(self.box, self.daemon, pause=self.chance.uniform(0, 0.05))
        Control(self.box).call("version")

    def stop_server(self):
        server = self.chance.choice([self.daemon, self.controller])
        server.send_signal(signal.SIGSTOP)
        time.sleep(0.2)
        server.send_signal(signal.SIGCONT)

    def kill_controller(self):
        self.controller.kill_group()
        self.controller = self.box.start(["weir", "controller", self.policies], **QUIET)

    def swap(self):
        control = Control(self.box)
        scheduler = self.chance.choice(["wfq", "priority", "noop"])
        control.call("swap", stack=self.chance.choice([self.queued, NAME]), module="scheduler", type=scheduler)
        control.call("swap", stack=KEYS, module="limit", type=self.chance.choice(["token_bucket", "noop"]))

    def fill_stores(self):
        filler = mount_point(self.box) / "filler"
        outcome = self.box.run(weir_run("", f"dd if=/dev/urandom of={filler} bs=256K status=none"), status=1)
        assert "No space left" in outcome.stderr
        self.box.run(weir_run("", f"rm {filler}"))
        data = self.box.root / "filler"
        data.write_bytes(self.chance.randbytes(MIB))
        count = 0
        while (outcome := self.box.run(f"weir kv put {KEYS} filler{count} {data}", status=None)).status == 0:
            count += 1
        assert "full" in outcome.stderr or "No space left" in outcome.stderr
        for number in range(count):
            self.box.run(f"weir kv delete {KEYS} filler{number}")

    def run(self, seconds, *faults):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for fault in self.chance.sample(faults, len(faults)):
                time.sleep(self.chance.uniform(0, 0.05))
                fault()
                self.faults[fault.__name__] += 1
            for client in [*self.clients, *self.writers]:
                client.await_progress()

    def cache_counts(self):
        return counts_in(Stats(self.box.run("weir stats share --json").stdout))

    def footprint(self):
        """The least of several looks, since a dead client's queue takes a moment to go."""
        looks = []
        for _ in range(5):
            time.sleep(0.1)
            looks.append([measure(self) for _, measure in GAUGES.values()])
        return [min(each) for each in zip(*looks, strict=True)]


@pytest.mark.timeout(SECONDS * 1.2 + 120)
def test_nothing_is_lost_nothing_hangs_and_nothing_grows(box, daemon):
    require_filter(box)
    files = file_stack(box, "permissions", "labfs", "compress", size="16MiB", vfs=True)
    mount_point(box).mkdir(parents=True)
    with mounted_in_kernel(box, files, mount_point(box)):
        soak = Soak(box, daemon)
        mild = [soak.kill_client, soak.stop_client, soak.stop_server, soak.swap, soak.fill_stores]
        soak.run(SECONDS / 2, *mild, soak.kill_daemon, soak.kill_controller)
        # The servers now live on, so that a leak would show.
        footprints = []
        for _ in range(LOOKS):
            soak.run(SECONDS / 2 / LOOKS, *mild)
            footprints.append(soak.footprint())
        print("faults:", dict(soak.faults))
        print("writes:", {client.name: client.count() for client in soak.clients})
        wait_until(
            lambda: min(map(soak.cache_counts().get, ["hits", "evictions"])) > 0, "the cache has hits and evictions"
        )
        print("local cache, since its run last started:", soak.cache_counts())
        assert "samples" in box.run("weir top share --by directory --count 1").stdout
        courses = dict(zip(GAUGES, zip(*footprints, strict=True), strict=True))
        print(*(f"{name}: {course}" for name, course in courses.items()), sep="\n")
        for name, course in courses.items():
            assert min(course[-2:]) <= max(course[:2]) + GAUGES[name][0], name
        for client in [*soak.clients, *soak.writers]:
            client.process.kill_group()
        box.run(["weir", "unmount", "--force", LINKED])
    for name in KEYS, CACHED, f"fs::{CACHED_FILES}":
        box.run(["weir", "unmount", "--force", name])
    for stack in files, box.root / "keys.yaml", box.root / "cached.yaml", box.root / "cached-files.yaml":
        box.run(["weir", "fsck", stack])
