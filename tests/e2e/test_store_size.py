"""A store that grows, and an image that gives room back."""

import json
import os

import pytest

from harness.stores import KEYS, file_stack, key_stack, mount_point, write_stack
from harness.timing import wait_until
from harness.units import MIB


def kv(box, action, stack, *words, **keywords):
    return box.run(["weir", "kv", action, stack, *words], **keywords)


def capacity(box, stack):
    return json.loads(kv(box, "usage", stack, "--json").stdout)["capacity"]


def allocated(box):
    return (box.root / "store.img").stat().st_blocks * 512


def test_a_larger_size_grows_the_store_and_a_smaller_size_is_refused(box):
    image = box.root / "store.img"
    kv(box, "put", key_stack(box, size="4MiB"), "key", stdin="value")
    box.run(["weir", "fsck", key_stack(box, size="100GiB")])
    assert image.stat().st_size == 4 * MIB

    assert capacity(box, key_stack(box, size="100GiB")) > 85 * 1024 * MIB
    assert allocated(box) < 64 * MIB
    before = image.stat().st_mtime_ns
    assert "cannot shrink" in kv(box, "get", key_stack(box, size="50GiB"), "key", status=1).stderr
    assert image.stat().st_mtime_ns == before
    assert kv(box, "get", key_stack(box, size="100GiB"), "key").stdout == "value"


def test_only_the_whole_image_of_a_store_is_extended(box):
    image = box.root / "store.img"
    image.write_bytes(b"a thesis" * MIB)
    assert "less than the `size`" in kv(box, "list", key_stack(box), status=1).stderr
    assert image.stat().st_size == 8 * MIB
    image.unlink()
    kv(box, "put", key_stack(box), "key", stdin="value")
    os.truncate(image, 16 * MIB)
    assert "cut short" in kv(box, "list", key_stack(box), status=1).stderr
    assert image.stat().st_size == 16 * MIB


@pytest.mark.parametrize("driver", ["disk", "ram"])
def test_a_mounted_store_grows_and_does_not_shrink(box, daemon, driver):
    device = {"device": str(box.root / "store.img")} if driver == "disk" else {}
    stack = write_stack(box, "keys", KEYS, [{"type": "labkvs"}, {"type": driver, "size": "4MiB"} | device])
    box.run(["weir", "mount", stack])
    large = box.file("large", 5 * MIB)
    kv(box, "put", KEYS, "key", stdin="value")
    kv(box, "put", KEYS, "large", large, status=1)
    for size in "8MiB", "64MiB":
        box.run(["weir", "set", KEYS, driver, f"size={size}"])
        kv(box, "put", KEYS, f"large at {size}", large)
    grown = capacity(box, KEYS)
    assert grown > 50 * MIB
    assert "cannot shrink" in box.run(["weir", "set", KEYS, driver, "size=8MiB"], status=1).stderr
    assert capacity(box, KEYS) == grown
    assert kv(box, "get", KEYS, "key").stdout == "value"
    box.run(["sh", "-c", f"weir kv get {KEYS} 'large at 8MiB' | cmp - large"])
    box.run(["weir", "unmount", KEYS])


def test_a_store_keeps_its_new_room_if_the_daemon_dies_before_it_has_recorded_the_size(box, daemon):
    box.run(["weir", "mount", key_stack(box, size="4MiB")])
    kv(box, "put", KEYS, "key", stdin="value")
    records = {path: path.read_bytes() for path in box.weir_dir.iterdir() if path.suffix == ".journal"}
    assert any(b"4MiB" in record for record in records.values())
    box.run(["weir", "set", KEYS, "disk", "size=64MiB"])
    daemon.kill_group()
    for path, record in records.items():
        path.write_bytes(record)
    box.start_daemon()
    assert kv(box, "get", KEYS, "key").stdout == "value"
    assert capacity(box, KEYS) > 50 * MIB
    box.run(["weir", "unmount", KEYS])


def test_a_file_stays_open_while_its_store_grows(box, daemon):
    box.run(["weir", "mount", file_stack(box, size="4MiB")])
    lab = mount_point(box)
    script = f"exec 3> {lab}/file; echo first >&3; weir set fs::{lab} disk size=64MiB; head -c 10M /dev/zero >&3"
    outcome = box.run(["weir", "run", "--", "sh", "-ec", f"{script}; wc -c < {lab}/file"])
    assert outcome.stdout.split()[-1] == str(10 * MIB + 6)
    box.run(["weir", "unmount", "--force", f"fs::{lab}"])


def test_a_sparse_image_shrinks_when_its_store_is_idle(box, daemon):
    box.run(["weir", "mount", key_stack(box)])
    kv(box, "put", KEYS, "large", box.file("large", 20 * MIB))
    kv(box, "put", KEYS, "kept", stdin="value")
    assert allocated(box) > 20 * MIB
    kv(box, "delete", KEYS, "large")
    wait_until(lambda: allocated(box) < 2 * MIB, "the image has shrunk")
    assert kv(box, "get", KEYS, "kept").stdout == "value"
    box.run(["weir", "unmount", KEYS])


@pytest.mark.parametrize("is_preallocated", [False, True])
def test_only_a_sparse_image_shrinks_at_unmount(box, is_preallocated):
    if is_preallocated:
        box.run(["fallocate", "--length", "16MiB", box.root / "store.img"])
    kv(box, "put", key_stack(box, size="16MiB"), "large", box.file("large", 10 * MIB))
    kv(box, "delete", key_stack(box, size="32MiB"), "large")
    assert allocated(box) >= 32 * MIB if is_preallocated else allocated(box) < MIB
