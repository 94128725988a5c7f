"""Every name by which the C library offers a call is counted, and counted once."""

import pytest

from harness.bypass import require_filter
from harness.commands import python
from harness.modules import classifier, rule

READS = """read pread pread64 readv preadv preadv64 preadv2 preadv64v2 __read_chk __pread_chk __pread64_chk syscall_read
    splice_from_file read_after_dup read_after_dup2 read_after_dup3 read_after_fcntl"""
WRITES = "write pwrite pwrite64 writev pwritev pwritev64 pwritev2 pwritev64v2 syscall_write splice_to_file"
COPIES = "copy_file_range sendfile sendfile64"
STREAM_READS = "fread __fread_chk fgets fscanf fgetwc fdopen freopen ifstream getc getc_unlocked getline"
STREAM_WRITES = "fwrite fputs fprintf fwprintf dprintf ofstream"
SYNCS = "fsync fdatasync sync_file_range"
METADATA_CALLS = {
    "open": "open open64 openat __open_2 __openat_2 creat fopen fopen64 opendir mkstemp",
    "stat": "stat stat64 lstat fstat fstatat statx syscall_statx stat_of_a_missing_file"
    " __xstat __lxstat __fxstat __fxstatat",
    "access": "access faccessat",
    "readlink": "readlink readlinkat __readlink_chk",
    "unlink": "unlink unlinkat remove",
    "rename": "rename renameat renameat2",
    "mkdir": "mkdir mkdirat",
    "rmdir": "rmdir",
    "link": "link linkat",
    "symlink": "symlink symlinkat",
    "mknod": "mknod",
    "chmod": "chmod fchmod fchmodat",
    "chown": "chown lchown fchown",
    "utime": "utime utimes utimensat futimens",
    "truncate": "truncate ftruncate",
    "fallocate": "posix_fallocate",
    "xattr": "getxattr",
    "statfs": "statfs statvfs",
}


@pytest.fixture(autouse=True)
def _files_that_the_program_expects(box):
    (box.work / "file").write_text("x" * 1000)
    (box.work / "link").symlink_to("file")
    (box.work / "empty").mkdir()
    for name in "abc":
        box.file(f"tree/{name}", 1)


def count_of(box, op, call):
    return box.through([classifier(rule("hit", op=op))], ["calls", call]).stats.by_channel("meta_ops").get("hit", 0)


@pytest.mark.parametrize(
    ("call", "reads", "writes"),
    [(call, 1, 0) for call in READS.split()]
    + [(call, 0, 1) for call in WRITES.split()]
    + [(call, 1, 1) for call in COPIES.split()],
)
def test_a_data_call_counts_once_with_its_bytes(box, call, reads, writes):
    stats = box.govern(["calls", call]).stats
    assert stats.moved == (1000 * reads, 1000 * writes)
    assert (stats.total("read_ops"), stats.total("write_ops")) == (reads, writes)


@pytest.mark.parametrize("call", STREAM_READS.split())
def test_a_read_made_inside_the_c_library_is_counted(box, call):
    assert box.govern(["calls", call]).stats.moved == (1000, 0)


@pytest.mark.parametrize("call", STREAM_WRITES.split())
def test_a_write_made_inside_the_c_library_is_counted_even_at_exit(box, call):
    assert box.govern(["calls", call]).stats.moved == (0, 1000)
    assert (box.work / "out").stat().st_size == 1000


@pytest.mark.parametrize("call", SYNCS.split())
def test_a_sync_call_counts_once(box, call):
    assert box.govern(["calls", call]).stats.total("sync_ops") == 1


@pytest.mark.parametrize(("op", "call"), [(op, call) for op, calls in METADATA_CALLS.items() for call in calls.split()])
def test_a_metadata_call_counts_once_as_its_op(box, op, call):
    assert count_of(box, op, call) == 1


@pytest.mark.parametrize("call", ["readdir", "readdir64", "scandir"])
def test_a_directory_counts_for_each_batch_and_not_each_entry(box, call):
    """The kernel hands over five entries in one batch, and then an empty one."""
    assert 1 <= count_of(box, "readdir", call) <= 2


@pytest.mark.parametrize("call", ["nftw", "fts"])
def test_a_tree_walk_counts_a_stat_for_each_entry(box, call):
    assert count_of(box, "stat", call) >= 4


@pytest.mark.parametrize("call", ["readv", "preadv2", "splice_from_file", "pwritev", "splice_to_file", "sendfile"])
def test_the_filter_counts_a_data_call_as_the_interposer_does(box, call):
    require_filter(box)
    stats = box.govern(["calls", call], "--limit 1T --intercept seccomp").stats
    assert stats.moved == (1000 * (call not in WRITES.split()), 1000 * (call not in READS.split()))


@pytest.mark.parametrize("op", METADATA_CALLS)
def test_the_filter_counts_each_kind_of_metadata_call(box, op):
    require_filter(box)
    call = ["calls", METADATA_CALLS[op].split()[-1]]
    stats = box.through([classifier(rule("hit", op=op))], call, "--intercept seccomp").stats
    assert stats.by_channel("meta_ops")["hit"]


def test_dprintf_writes_and_counts_a_text_of_any_length(box):
    program = python("""
        import ctypes, os
        libc, file = ctypes.CDLL(None), os.open("out", os.O_WRONLY | os.O_CREAT)
        assert [libc.dprintf(file, b"%*d", width, 7) for width in (1, 1023, 1024, 70_000)] == [1, 1023, 1024, 70_000]
        assert libc.dprintf(-1, b"lost") == -1
    """)
    assert box.govern(program).stats.moved == (0, 72_048)
    assert (box.work / "out").read_text() == "".join("7".rjust(width) for width in (1, 1023, 1024, 70_000))
