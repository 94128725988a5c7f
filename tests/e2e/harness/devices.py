"""Storage that a test has to itself: a share of some bandwidth, and file systems on loop devices."""

import os
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from harness.caching import SFTP_SERVER, over_sshfs
from harness.sandbox import PROGRAM_SOURCES
from harness.units import MIB


class SlowShare:
    def __init__(self, box):
        self.served = box.root / "served"
        self.served.mkdir()
        self.path = box.work / "share"
        self.speed_file = box.root / "speed"

    def set_speed(self, bytes_a_second):
        self.speed_file.with_suffix(".new").write_text(str(bytes_a_second))
        self.speed_file.with_suffix(".new").replace(self.speed_file)

    def endless_file(self, name):
        with open(self.served / name, "wb") as file:
            file.truncate(1 << 40)
        return self.path / name


@contextmanager
def slow_share(box, bytes_a_second):
    share = SlowShare(box)
    share.set_speed(bytes_a_second)
    server = f"{sys.executable} {PROGRAM_SOURCES}/slow_link.py {share.speed_file} {SFTP_SERVER}"
    with over_sshfs(box, share.served, share.path, server):
        try:
            yield share
        finally:
            share.set_speed(1 << 40)


@contextmanager
def on_loop_devices(box, make, count=1):
    """Mounts a new file system. Its images are in memory, so nobody else's traffic shows on its devices."""
    box.require("losetup", make.split()[0])
    if os.geteuid() != 0 or box.run("losetup --find", status=None).status != 0:
        pytest.skip("there is no loop device to use")
    with ExitStack() as cleanup:
        images = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm", prefix="weir-e2e-")))
        devices = []
        for number in range(count):
            with open(images / str(number), "wb") as image:
                image.truncate(256 * MIB)
            devices.append(box.run(["losetup", "--find", "--show", image.name]).stdout.strip())
            cleanup.callback(box.run, ["losetup", "--detach", devices[-1]])
        box.run([*make.split(), *devices])
        mounted = box.work / "mounted"
        mounted.mkdir()
        options = ",".join(["rw", *(f"device={device}" for device in devices if count > 1)])
        if (outcome := box.run(["mount", "-o", options, devices[0], mounted], status=None)).status != 0:
            pytest.skip(f"there is no loop device to use: {outcome.stderr}")
        cleanup.callback(box.run, ["umount", "--lazy", mounted])
        cleanup.callback(box.kill_processes)
        yield mounted
