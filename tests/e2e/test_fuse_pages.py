"""The kernel's pages of a file on a FUSE mount: kept while they are right, and dropped when they are not."""

import mmap
import os
import time
from contextlib import ExitStack, contextmanager

import pytest

from harness.commands import python
from harness.registers import FileRegister
from harness.stores import file_stack, mount_point, mounted_in_kernel, write_stack

PAGE = os.sysconf("SC_PAGESIZE")


@pytest.fixture(params=["store", "backing", "link"])
def places(request, box, daemon):
    """A FUSE mount, and another way to the same files."""
    lab, front = mount_point(box), box.root / "front"
    with ExitStack() as mounts:
        if request.param == "backing":
            stack = write_stack(
                box, "front", f"fs::{front}", [{"type": "passthrough"}], vfs=True, backing=str(box.work)
            )
        else:
            mounts.enter_context(mounted_in_kernel(box, file_stack(box, size="16MiB", vfs=True), lab))
            stack = write_stack(box, "front", f"fs::{front}", [{"type": "link", "to": f"fs::{lab}"}], vfs=True)
        mounts.enter_context(mounted_in_kernel(box, stack, front))
        yield {"store": (lab, front), "backing": (front, box.work), "link": (front, lab)}[request.param]


@contextmanager
def opened(path, flags=os.O_RDWR):
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def overwrite(path, data):
    # Longer than a tick of the clock that stamps files.
    time.sleep(0.02)
    with opened(path) as file:
        os.pwrite(file, data, 0)


def require_kept_pages():
    if tuple(map(int, os.uname().release.split(".")[:2])) < (5, 10):
        pytest.skip("before Linux 5.10 the kernel drops a file's pages after each write")


def test_writes_opens_and_stats_drop_no_pages_and_the_times_are_true(box, places):
    require_kept_pages()
    path, other = (place / "file" for place in places)
    with opened(path, os.O_RDWR | os.O_CREAT) as writer:
        times = [os.fstat(writer).st_mtime_ns]
        for letter in b"a", b"b", b"c":
            time.sleep(0.02)
            os.pwrite(writer, letter * 4 * PAGE, 0)
            times.append(os.fstat(writer).st_mtime_ns)
            assert path.stat().st_mtime_ns == times[-1] == other.stat().st_mtime_ns
            os.fchmod(writer, 0o640)
            assert path.read_bytes() == os.pread(writer, 4 * PAGE, 0) == letter * 4 * PAGE
    assert times == sorted(set(times))
    assert box.daemon_stats().total("read_bytes", f"fs::{places[0]}") == 0


def test_a_write_by_another_way_is_seen_between_the_mounts_own(places):
    path, other = (place / "file" for place in places)
    with opened(path, os.O_RDWR | os.O_CREAT) as file:
        os.pwrite(file, b"a" * 2 * PAGE, 0)
        for letter in b"b", b"c":
            overwrite(other, letter * PAGE)
            os.pwrite(file, letter * PAGE, PAGE)
            path.stat()
            assert os.pread(file, 2 * PAGE, 0) == letter * 2 * PAGE


def test_a_write_by_another_way_is_seen_at_the_next_open(places):
    path, other = (place / "file" for place in places)
    path.write_bytes(b"a" * PAGE)
    for data in b"b" * PAGE, b"c" * PAGE, b"d" * 2 * PAGE:
        overwrite(other, data)
        assert path.stat().st_mtime_ns == other.stat().st_mtime_ns
        assert path.read_bytes() == data


def test_a_restored_copy_is_seen_though_its_time_is_the_one_that_the_kernel_has(places):
    path, other = (place / "file" for place in places)
    other.write_bytes(b"a" * PAGE)
    times = other.stat().st_atime_ns, other.stat().st_mtime_ns
    with opened(path) as file:
        time.sleep(0.02)
        os.pwrite(file, b"b" * PAGE, 0)
        for letter in b"a", b"c":
            overwrite(other, letter * PAGE)
            os.utime(other, ns=times)
            assert (os.pread(file, PAGE, 0), os.fstat(file).st_mtime_ns) == (letter * PAGE, times[1])


def test_setting_attributes_hides_no_write_by_another_way(places):
    path, other = (place / "file" for place in places)
    path.write_bytes(b"a" * PAGE)
    with opened(path) as file:
        changes = (os.utime,), (os.fchmod, 0o600), (os.ftruncate, PAGE)
        for letter, (change, *arguments) in zip([b"b", b"c", b"d"], changes, strict=True):
            os.pread(file, PAGE, 0)
            overwrite(other, letter * PAGE)
            change(file, *arguments)
            assert os.pread(file, PAGE, 0) == letter * PAGE


@pytest.mark.parametrize("places", ["backing"], indirect=True)
def test_a_new_reader_sees_a_change_that_left_the_times_alone(places):
    path, other = (place / "file" for place in places)
    other.write_bytes(b"a" * PAGE)
    with opened(path, os.O_RDONLY), opened(other) as writer, mmap.mmap(writer, PAGE) as mapping:
        for letter in b"b", b"c":
            mapping[:] = letter * PAGE
            assert path.read_bytes() == letter * PAGE


def test_a_reader_sees_appends_within_a_page(places):
    path = places[0] / "file"
    path.write_bytes(b"a")
    with opened(path, os.O_RDONLY) as reader, opened(path, os.O_WRONLY | os.O_APPEND) as appender:
        # So many that some fall in one tick of the clock that stamps files.
        for size in range(2, 200):
            os.write(appender, b"a")
            assert os.pread(reader, PAGE, 0) == b"a" * size


def test_a_new_size_is_seen_though_the_time_is_the_one_that_the_kernel_has(places):
    path, other = (place / "file" for place in places)
    other.write_bytes(b"a")
    times = other.stat().st_atime_ns, other.stat().st_mtime_ns
    with opened(path, os.O_RDONLY) as reader:
        for data in b"bb", b"ccc", b"dddd":
            overwrite(other, data)
            os.utime(other, ns=times)
            assert (os.fstat(reader).st_mtime_ns, os.lseek(reader, 0, os.SEEK_END)) == (times[1], len(data))
            assert os.pread(reader, PAGE, 0) == data


def test_no_read_is_stale_among_many_readers(box, places):
    require_kept_pages()
    box.environment["WITH_KERNEL"] = "1"
    writer = FileRegister(box, places[0], 0, writers=4, readers=0, door="fuse")
    writer.await_calls(100)
    readers = FileRegister(box, places[0], 1, readers=8, door="fuse")
    watcher = box.start(python(f"import os\nwhile True: os.stat('{places[0]}/register1')"))
    for _ in range(20):
        writer.await_calls(500)
        readers.await_calls(100)
    for process in writer.process, readers.process, watcher:
        process.kill_group()
