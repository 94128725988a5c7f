"""Reads of files that the caller answers by itself, from the store's shared cache."""

from functools import partial
from pathlib import Path

import pytest

from harness.commands import NOBODY, as_user, python, shell, weir_run
from harness.modules import bucket
from harness.registers import FileRegister, check_through_faults, stopped
from harness.stores import file_stack, mount_point, mounted_in_kernel

UNANSWERED = "Transport endpoint is not connected"
READER = """import os, sys
for line in sys.stdin:
    try:
        descriptor = os.open(line.strip(), os.O_RDONLY)
        print(os.read(descriptor, os.fstat(descriptor).st_size).decode())
        os.close(descriptor)
    except OSError as error:
        print(error.strerror)"""


@pytest.mark.threads
def test_reads_are_linearizable_while_readers_and_the_daemon_are_stopped_and_killed(box, daemon):
    lab = mount_point(box)
    with mounted_in_kernel(box, file_stack(box, size="16MiB"), lab):
        check_through_faults(box, daemon, partial(FileRegister, box, lab), f"fs::{lab}", "labfs", 300, 1000)


@pytest.mark.threads
@pytest.mark.parametrize("writer_door", ["run", "fuse"])
def test_no_read_is_stale_when_the_doors_are_mixed(box, daemon, writer_door):
    lab = mount_point(box)
    box.environment["WITH_KERNEL"] = "1"
    with mounted_in_kernel(box, file_stack(box, size="16MiB", vfs=True), lab):
        writer = FileRegister(box, lab, 0, writers=2, readers=0, door=writer_door)
        reader = FileRegister(box, lab, 1)
        for _ in range(3):
            writer.await_calls(200)
            through_fuse = FileRegister(box, lab, 2, door="fuse")
            for each in through_fuse, writer, reader:
                each.await_calls(400)
            through_fuse.process.kill_group()
        for each in writer, reader:
            each.process.kill_group()


def reader_of_one_file(box, stack, user=None):
    box.run(["weir", "mount", stack])
    path = mount_point(box) / "file"
    box.run(weir_run("", python(f"open('{path}', 'w').write('value')")))
    command = weir_run("", python(READER))
    reader = box.start(command if user is None else as_user(user, command), {"WEIR_TIMEOUT": "500ms"})

    def read():
        reader.say(path)
        return reader.hear()

    assert read() == "value"
    return read


def test_a_cached_file_is_opened_and_read_with_no_request_and_is_counted(box, daemon):
    read = reader_of_one_file(box, file_stack(box, "permissions", "labfs"))
    with stopped(daemon):
        assert [read(), read()] == ["value", "value"]
    stats = box.daemon_stats()
    assert (stats.total("read_ops"), stats.total("read_bytes")) == (3, 15)
    box.run(weir_run("", python(f"open('{mount_point(box)}/file', 'w').write('other')")))
    with stopped(daemon):
        assert read() == "other"


def test_no_read_passes_a_limit(box, daemon):
    read = reader_of_one_file(box, file_stack(box, bucket(), "labfs"))
    with stopped(daemon):
        assert read() == UNANSWERED


@pytest.mark.parametrize(
    ("front", "is_shared", "answer"),
    [([], False, UNANSWERED), ([], True, "value"), (["permissions"], True, UNANSWERED)],
)
def test_another_user_reads_the_cache_only_where_the_stack_says_so(box, daemon, front, is_shared, answer):
    labfs = {"type": "labfs", "share_with_allowed": is_shared}
    read = reader_of_one_file(box, file_stack(box, *front, labfs, allow={"user": "*"}), NOBODY)
    with stopped(daemon):
        assert read() == answer


def test_the_mode_of_a_cached_file_is_checked(box):
    box.give_to(NOBODY)
    script = f"""cd {mount_point(box)}; mkdir a; echo value >a/file
        for closed in a/file a; do cat a/file; chmod 0 $closed; cat a/file 2>&1; chmod 700 $closed; done"""
    command = weir_run(["--stack", file_stack(box, "permissions", "labfs", vfs=False)], shell(script))
    assert box.run(as_user(NOBODY, command)).stdout == "value\ncat: a/file: Permission denied\n" * 2


def test_a_large_copy_does_not_fill_the_cache_until_it_is_read(box, daemon):
    def shared_mib():
        return int(Path(f"/proc/{daemon.pid}/status").read_text().split("RssShmem:")[1].split()[0]) // 1024

    box.run(["weir", "mount", file_stack(box)])
    box.run(weir_run("", f"dd if=/dev/zero of={mount_point(box)}/large bs=10K count=10240"))
    after_writing = shared_mib()
    box.run(weir_run("", f"dd if={mount_point(box)}/large of=/dev/null bs=64K"))
    assert after_writing < 50 < shared_mib()
