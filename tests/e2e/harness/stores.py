"""Stacks that store keys or files, each in an image of its own."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from harness.commands import arguments
from harness.timing import AT_ONCE

KEYS = "kv::/lab"
BUILT_WITHOUT = "built without it"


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


def yara_scanner(box, mark="forbidden-words"):
    if "scanner" not in box.run("weir modules").stdout:
        pytest.skip("Weir was built without YARA")
    rules = box.root / "rules.yar"
    rules.write_text(f'rule marked {{ strings: $mark = "{mark}" condition: $mark }}\n')
    return {"type": "scanner", "rules": str(rules)}


@cache
def fuse_obstacle():
    """Why this machine cannot mount through FUSE, found with another program than Weir; None if it can."""
    if not shutil.which("bindfs"):
        return "bindfs is not installed"
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as mounted:
        command = ["bindfs", "--no-allow-other", source, mounted]
        trial = subprocess.run(command, capture_output=True, text=True, timeout=AT_ONCE)
        if trial.returncode != 0:
            return f"FUSE cannot be used here: {trial.stderr.strip()}"
        unmount_lazily(mounted)
    return None


def require_fuse(box):
    if fuse_obstacle():
        pytest.skip(fuse_obstacle())
    if "libfuse" not in box.run(["ldd", box.prefix / "bin/weir"]).stdout:
        pytest.skip("Weir was built without FUSE")


def unmount_lazily(path):
    command = "umount -l" if os.geteuid() == 0 else "fusermount3 -uz"
    subprocess.run(arguments(command, [path]), timeout=AT_ONCE, check=True)


@contextmanager
def mounted_in_kernel(box, stack, path):
    """Mounts a stack. If that fails, the test is skipped only where FUSE cannot be had at all."""
    outcome = box.run(["weir", "mount", stack], status=None)
    if BUILT_WITHOUT in outcome.stderr:
        pytest.skip("Weir was built without FUSE")
    if outcome.status != 0 and json.loads(Path(stack).read_text()).get("vfs") and fuse_obstacle():
        pytest.skip(fuse_obstacle())
    assert outcome.status == 0, outcome.stderr
    try:
        yield
    finally:
        box.run(["weir", "unmount", "--force", f"fs::{path}"], status=None)
        if f" {path} " in Path("/proc/self/mounts").read_text():
            unmount_lazily(path)
