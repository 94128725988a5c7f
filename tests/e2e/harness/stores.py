"""Stacks that store keys or files, each in an image of its own."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.commands import arguments
from harness.timing import AT_ONCE

KEYS = "kv::/lab"


def write_stack(box, name, mount, modules, **keys):
    path = box.root / f"{name}.yaml"
    path.write_text(json.dumps({"mount": mount, "modules": modules} | keys))
    return path


def on_image(box, modules, size):
    named = [{"type": module} if isinstance(module, str) else module for module in modules]
    return [*named, {"type": "labkvs"}, {"type": "disk", "device": str(box.root / "store.img"), "size": size}]


def key_stack(box, *modules, size="32MiB", name="keys", **keys):
    return write_stack(box, name, KEYS, on_image(box, modules, size), **keys)


def mount_point(box):
    """Neither it nor its parent exists in the kernel's file system."""
    return box.root / "mnt/lab"


def file_stack(box, *modules, size="256MiB", **keys):
    return write_stack(box, "files", f"fs::{mount_point(box)}", on_image(box, modules or ["labfs"], size), **keys)


def encrypt(box, secret=b"s" * 32):
    key_file = box.root / f"key-{secret[0]}"
    key_file.write_bytes(secret)
    key_file.chmod(0o600)
    return {"type": "encrypt", "key_file": str(key_file)}


@contextmanager
def mounted_in_kernel(box, stack, path):
    """Mounts a stack with `vfs: true`, or skips the test where FUSE cannot be used."""
    outcome = box.run(["weir", "mount", stack], status=None)
    if "through FUSE" in outcome.stderr or "without it" in outcome.stderr:
        pytest.skip(outcome.stderr)
    assert outcome.status == 0, outcome.stderr
    try:
        yield
    finally:
        box.run(["weir", "unmount", "--force", f"fs::{path}"], status=None)
        if f" {path} " in Path("/proc/self/mounts").read_text():
            command = "umount -l" if os.geteuid() == 0 else "fusermount3 -uz"
            subprocess.run(arguments(command, [path]), timeout=AT_ONCE, check=True)
