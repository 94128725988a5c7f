"""libweir, against a daemon and hosting a stack itself, with every driver."""

import os
from pathlib import Path

import pytest

from harness.blocks import NAME, RAM, block_stack, library_directory, mount_blocks, native, nbd_plugin
from harness.commands import arguments, shell, unshared
from harness.modules import bucket, classifier, rule

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/engine"
EXERCISED = ["same", "same", "same", "0 0", "zeroes", "ENOSPC"]
IO_URING_SETUP = 425


def image(box, driver, **options):
    return {"type": driver, "device": str(box.work / "disk.img"), "size": "16MiB", **options}


def skip_if_unavailable(outcome):
    for reason in ("io_uring is forbidden", "cannot set up libaio", "with `direct: true`"):
        if outcome.status != 0 and reason in outcome.stderr:
            pytest.skip(outcome.stderr)


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("driver", ["io_uring", "libaio", "posix", "disk"])
def test_a_hosted_file_driver_keeps_what_is_written(box, driver, direct):
    stack = block_stack(box, {"type": "split", "size": "8KiB"}, image(box, driver, direct=direct))
    outcome = box.run(native(box, "exercise", stack), status=None)
    skip_if_unavailable(outcome)
    assert (outcome.stdout.splitlines(), outcome.stderr) == (EXERCISED, "")
    assert any((box.work / "disk.img").read_bytes()[8192:12288])


@pytest.mark.parametrize("driver", [RAM, {"type": "sim_disk", "size": "16MiB", "bandwidth": "1GiB/s"}])
def test_a_daemons_memory_driver_keeps_what_is_written_and_counts_it(box, daemon, driver):
    mount_blocks(box, driver)
    assert box.run(native(box, "exercise")).stdout.splitlines() == EXERCISED
    assert box.daemon_stats().total("write_bytes") == 4096 + (6 << 20)


def test_a_full_queue_takes_no_more_and_data_outside_its_buffer_is_refused(box):
    assert box.run(native(box, "overfill", block_stack(box, RAM))).stdout.split() == ["3", "0", "3", "EFAULT"]


def test_an_image_is_created_with_a_message_and_locked_against_a_second_stack(box, daemon):
    assert "cannot open" in mount_blocks(box, image(box, "disk", create=False), status=1).stderr
    assert "created the image" in mount_blocks(box, image(box, "disk")).stderr
    assert "in use by another stack" in mount_blocks(box, image(box, "posix"), mount="blk::/other", status=1).stderr
    box.run(["weir", "unmount", NAME])
    mount_blocks(box, image(box, "posix"), mount="blk::/other")


def test_where_io_uring_is_forbidden_the_error_says_so_and_disk_takes_another(box):
    box.start_daemon(f"filtered {IO_URING_SETUP} weir daemon")
    assert "io_uring is forbidden here" in mount_blocks(box, image(box, "io_uring"), status=1).stderr
    assert not (box.work / "disk.img").exists()
    assert "the disk uses posix" in mount_blocks(box, image(box, "disk")).stderr
    assert box.run(native(box, "exercise")).stdout.splitlines() == EXERCISED


@pytest.mark.parametrize("driver", ["disk", "posix"])
def test_a_short_read_reaches_the_caller_as_it_was(box, daemon, driver):
    mount_blocks(box, image(box, driver))
    os.truncate(box.work / "disk.img", 100)
    assert box.run(native(box, "read")).stdout == "100\n"


@pytest.mark.parametrize("driver", ["disk", "posix"])
def test_a_full_file_system_reaches_the_caller_as_enospc(box, driver):
    script = 'mount -t tmpfs -o size=64k none "$PWD" || exit 77; head -c 64k /dev/zero > "$PWD/filler"; exec "$@"'
    client = native(box, "write_last", block_stack(box, image(box, driver)))
    outcome = box.run(unshared("--mount", arguments(shell(script), ["sh"], client)), status=None)
    if outcome.status == 77:
        pytest.skip(outcome.stderr)
    assert outcome.stdout == "ENOSPC\n"


@pytest.mark.parametrize("error", ["EIO", "EAGAIN"])
def test_an_injected_error_reaches_the_caller(box, error):
    stack = block_stack(box, {"type": "fault", "error": error}, RAM)
    assert box.run(native(box, "read", stack)).stdout == f"{error}\n"


def test_what_cannot_be_opened_is_named(box):
    assert "no daemon at" in box.run(native(box, "read"), status=1).stderr
    (box.work / "bad.yaml").write_text("mount: blk::/disk\nmodules:\n  - type: rum\n")
    assert 'bad.yaml:3:11: unknown module type "rum"' in box.run(native(box, "read", "bad.yaml"), status=1).stderr


@pytest.mark.parametrize("scheduler", [[], [{"type": "priority", "depth": 1}]], ids=["inline", "queued"])
def test_an_engine_asks_for_permission_and_what_it_reports_is_counted(box, daemon, scheduler):
    box.mount(classifier(rule("flush", context="flush", path="*.sst")), bucket(rate="1GiB/s"), *scheduler)
    box.run(native(box, "ask", box.mount_name))
    stats = box.daemon_stats()
    assert stats.by_channel("write_bytes") == {"flush": 1200}
    assert stats.by_channel("read_bytes") == {"default": 50}


@pytest.mark.parametrize("tool", ["cmake", "pkg-config"])
def test_the_example_engine_builds_outside_the_tree_and_runs_with_a_daemon_and_without(box, daemon, tool):
    libraries = library_directory(box)
    if tool == "cmake":
        box.run(["cmake", "-G", "Ninja", "-S", EXAMPLE, "-B", ".", f"-DCMAKE_PREFIX_PATH={box.prefix}"])
        box.run("cmake --build .")
    else:
        script = 'gcc -std=c99 -pedantic -Wall -Werror "$0" -o engine $(pkg-config --cflags --libs weir)'
        box.run([*shell(script), EXAMPLE / "engine.c"], env={"PKG_CONFIG_PATH": str(libraries / "pkgconfig")})
    mount_blocks(box, classifier(rule("scan", context="scan")), RAM)
    for stack in NAME, box.root / "disk.yaml":
        outcome = box.run(["./engine", stack], env={"LD_LIBRARY_PATH": str(libraries)})
        assert outcome.stdout == "1024 of 1024 pages are as they were written\n"
    assert box.daemon_stats().by_channel("read_ops") == {"scan": 1024}


def nbdkit(box, stack, script):
    box.require(script.split()[0])
    return box.run(["nbdkit", "--unix", "-", nbd_plugin(box), stack, "--run", script])


def test_fio_verifies_a_mounted_stack_through_nbd(box, daemon):
    mount_blocks(box, {"type": "split", "size": "16KiB"}, {"type": "wfq"}, image(box, "disk"))
    job = '--name=verify --ioengine=nbd --uri="$uri" --rw=randwrite --bsrange=512-128k --iodepth=8 --size=16M'
    nbdkit(box, NAME, f"fio {job} --verify=crc32c --verify_fatal=1")
    assert min(box.daemon_stats().moved) > 8 << 20


def test_qemu_img_copies_into_a_hosted_stack_through_nbd(box):
    source = box.file("source.img", 16 << 20)
    stack = block_stack(box, image(box, "disk"))
    nbdkit(box, stack, 'qemu-img convert -n -f raw -O raw source.img "$uri" && qemu-img compare source.img "$uri"')
    assert (box.work / "disk.img").read_bytes() == source.read_bytes()
