"""Makes the same random calls in two directories, and fails at the first whose result or errno differs.

compare_files.py REFERENCE SUBJECT SEED STEPS
"""

import ctypes
import errno
import fcntl
import os
import random
import stat
import struct
import sys

NAMES = ["a", "b", "c", "d"]
# There the kernel lets go of an open file's locks some time after its close, and resolves "." unchecked.
THROUGH_FUSE = "THROUGH_FUSE" in os.environ
libc = ctypes.CDLL(None, use_errno=True)


def describe(status):
    size = None if stat.S_ISDIR(status.st_mode) else status.st_size
    return oct(status.st_mode), status.st_nlink, status.st_uid, status.st_gid, size


class Side:
    def __init__(self, root):
        self.root = root
        self.files = [None] * 4

    def open(self, path, slot, flags, mode):
        opened = os.open(path, flags, mode)
        self.close(slot)
        self.files[slot] = opened

    def close(self, slot):
        if self.files[slot] is not None:
            os.close(self.files[slot])
        self.files[slot] = None

    def regular(self, slot):
        """File systems differ in what they let a program do with an open directory."""
        if self.files[slot] is None or stat.S_ISDIR(os.fstat(self.files[slot]).st_mode):
            raise OSError(errno.EBADF, "")
        return self.files[slot]


def rename_with(flags, source, target):
    if libc.renameat2(-100, source.encode(), -100, target.encode(), flags) != 0:
        raise OSError(ctypes.get_errno(), "")


def lock(file, command, kind, start, length):
    answer = fcntl.fcntl(file, command, struct.pack("hhqqi", kind, os.SEEK_SET, start, length, 0) + bytes(4))
    # Which of several locks is named is not specified.
    return struct.unpack("h", answer[:2])[0] == fcntl.F_UNLCK


def set_times(path, nanoseconds):
    os.utime(path, ns=(nanoseconds, nanoseconds + 1))
    return os.stat(path).st_atime_ns, os.stat(path).st_mtime_ns


def some_call(choose):
    """A name, and a function of a side and two paths in it."""
    slot = choose.randrange(4)
    data = choose.randbytes(choose.choice([1, 100, 5000, 40000]))
    offset = choose.choice([0, 7, 4096, 16384, 20000, 100000])
    mode = choose.choice([0o755, 0o755, 0o777, 0o700, 0o644, 0o500, 0o300])
    flags = choose.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR])
    for flag, odds in (os.O_CREAT, 0.6), (os.O_EXCL, 0.1), (os.O_APPEND, 0.2), (os.O_NOFOLLOW, 0.1), (os.O_TRUNC, 0.1):
        flags |= flag if choose.random() < odds else 0
    text = choose.choice(["a", "b/c", "d", "c" if THROUGH_FUSE else ".", "missing"])
    key = choose.choice(["user.one", "user.two"])
    number = choose.randrange(3)
    kind = choose.choice([fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK])
    span = choose.randrange(10), choose.randrange(6)
    calls = {
        "open": lambda side, path, _: side.open(path, slot, flags, mode),
        "open again": lambda side, path, _: side.open(path, slot, flags, mode),
        "close": lambda side, *_: side.close(slot),
        "write": lambda side, *_: os.write(side.regular(slot), data),
        "pwrite": lambda side, *_: os.pwrite(side.regular(slot), data, offset),
        "read": lambda side, *_: os.read(side.regular(slot), len(data)),
        "pread": lambda side, *_: os.pread(side.regular(slot), 50000, offset),
        "lseek": lambda side, *_: os.lseek(side.regular(slot), offset - 4096, number),
        "ftruncate": lambda side, *_: os.ftruncate(side.regular(slot), offset),
        "fstat": lambda side, *_: describe(os.fstat(side.regular(slot))),
        "lock": lambda side, *_: lock(side.regular(slot), fcntl.F_OFD_SETLK, kind, *span),
        "test lock": lambda side, *_: lock(side.regular(slot), fcntl.F_OFD_GETLK, number % 2, *span),
        "truncate": lambda _, path, __: os.truncate(path, offset),
        "stat": lambda _, path, __: describe(os.stat(path)),
        "lstat": lambda _, path, __: describe(os.lstat(path)),
        "access": lambda _, path, __: os.access(path, 1 << number),
        "listdir": lambda _, path, __: sorted(os.listdir(path)),
        "mkdir": lambda _, path, __: os.mkdir(path, mode),
        "rmdir": lambda _, path, __: os.rmdir(path),
        "unlink": lambda _, path, __: os.unlink(path),
        "rename": lambda _, path, other: os.rename(path, other),
        "renameat2": lambda _, path, other: rename_with(1 + number % 2, path, other),
        "link": lambda _, path, other: os.link(path, other, follow_symlinks=False),
        "symlink": lambda _, path, __: os.symlink(text, path),
        "readlink": lambda _, path, __: os.readlink(path),
        "chmod": lambda side, path, _: os.path.samefile(path, side.root) or os.chmod(path, mode),
        "chown": lambda _, path, __: os.chown(path, -1, number),
        "utime": lambda _, path, __: set_times(path, offset * 123456789),
        "setxattr": lambda _, path, __: os.setxattr(path, key, data[:200], number),
        "getxattr": lambda _, path, __: os.getxattr(path, key),
        "listxattr": lambda _, path, __: sorted(name for name in os.listxattr(path) if name.startswith("user.")),
        "removexattr": lambda _, path, __: os.removexattr(path, key),
    }
    if THROUGH_FUSE:
        del calls["lock"], calls["test lock"]
    name = choose.choice(list(calls))
    return f"{name} (slot {slot}, flags {flags:#o}, offset {offset}, number {number})", calls[name]


def some_path(choose):
    parts = choose.choices(NAMES, k=choose.choice([1, 1, 1, 2, 2, 3]))
    return "/".join(parts) + choose.choice([""] * 20 + ["/", "" if THROUGH_FUSE else "/.", "/" + "n" * 256])


def outcome(call, side, paths):
    try:
        return call(side, *(f"{side.root}/{path}" for path in paths))
    except OSError as error:
        return errno.errorcode[error.errno]


def main(reference, subject, seed, steps):
    choose = random.Random(int(seed))
    successes = 0
    for step in range(int(steps)):
        # From time to time afresh, before closed directories have made every call fail.
        if step % 500 == 0:
            sides = [Side(f"{root}/{step}") for root in (reference, subject)]
            for side in sides:
                os.mkdir(side.root)
        name, call = some_call(choose)
        paths = some_path(choose), some_path(choose)
        # Of two faults in one call, file systems differ in which they name.
        if name.startswith(("rename", "link")):
            paths = [path.rstrip("n") for path in paths]
        expected, found = (outcome(call, side, paths) for side in sides)
        # The kernel refuses a file of the wrong type before FUSE is asked about rights.
        if THROUGH_FUSE and expected == "EACCES" and found in errno.errorcode.values():
            continue
        if expected != found:
            sys.exit(f"step {step}, {name} on {paths}: expected {expected!r:.200}, found {found!r:.200}")
        successes += expected not in errno.errorcode.values()
    print(successes)


main(*sys.argv[1:])
