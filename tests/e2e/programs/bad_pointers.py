"""bad_pointers.py FILE: gives each kind of bad pointer to calls on FILE, and prints the errno of each."""

import ctypes
import errno
import fcntl
import mmap
import os
import sys

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = libc.shmat.restype = ctypes.c_void_p
PAGE = mmap.PAGESIZE
AT_FDCWD, IO_SETUP, IO_SUBMIT, SECCOMP = -100, 206, 209, 317
path = os.fsencode(sys.argv[1])
file = os.open(path, os.O_RDWR)
room = ctypes.create_string_buffer(PAGE)
arguments = (ctypes.c_char_p * 2)(b"true", None)


def call(name, *values):
    ctypes.set_errno(0)
    result = getattr(libc, name)(*(ctypes.c_long(each) if isinstance(each, int) else each for each in values))
    return errno.errorcode[ctypes.get_errno()] if result < 0 else result


def page_once_used():
    """Two pages, which have held good arguments."""
    protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    start = libc.mmap(None, ctypes.c_size_t(2 * PAGE), protection, flags, -1, ctypes.c_long(0))
    for page in start, start + PAGE:
        ctypes.memmove(page, path, len(path))
        assert call("stat", page, page + PAGE // 2) == 0
    return start


def bad_pointers():
    yield "null", 0
    yield "small", 8
    yield "huge", -PAGE
    protected = page_once_used()
    call("mprotect", protected, PAGE, 0)
    yield "protected", protected
    unmapped = page_once_used()
    call("munmap", unmapped, PAGE)
    yield "unmapped", unmapped
    segment = libc.shmget(0, PAGE, 0o600)
    detached = libc.shmat(segment, None, 0)
    libc.shmctl(segment, 0, None)
    ctypes.memmove(detached, path, len(path))
    assert call("stat", detached, detached + PAGE // 2) == 0
    call("shmdt", detached)
    yield "detached", detached
    cut_off = page_once_used()
    call("mprotect", cut_off + PAGE, PAGE, 0)
    yield "cut off", cut_off + PAGE - 4


# As libseccomp asks what the kernel has. Neither installs a filter.
assert (call("syscall", SECCOMP, 0, 1, 0), call("syscall", SECCOMP, 1, 0, 0)) == ("EINVAL", "EFAULT")
context = ctypes.c_long()
call("syscall", IO_SETUP, 1, ctypes.byref(context))
for kind, bad in bad_pointers():
    calls = [
        ("open", bad, os.O_RDONLY),
        ("openat", AT_FDCWD, bad, os.O_RDONLY),
        ("stat", bad, room),
        ("stat", path, bad),
        ("fstat", file, bad),
        ("statx", AT_FDCWD, path, 0, 0xFFF, bad),
        ("statfs", path, bad),
        ("access", bad, os.R_OK),
        ("unlink", bad),
        ("mkdir", bad, 0o755),
        ("rename", path, bad),
        ("rename", bad, path),
        ("symlink", bad, path + b".link"),
        ("getxattr", path, bad, room, PAGE),
        ("setxattr", path, b"user.key", bad, 8, 0),
        ("readv", file, bad, 1),
        ("pwritev", file, bad, 1, 0),
        ("fcntl", file, fcntl.F_GETLK, bad),
        ("execve", bad, arguments, None),
        ("syscall", IO_SUBMIT, context, 1, bad),
    ]
    if kind != "cut off":
        calls += [("pread", file, bad, 8, 0), ("pwrite", file, bad, 8, 0)]
    if kind != "null":
        calls += [("execve", b"/bin/true", arguments, bad), ("utimensat", AT_FDCWD, path, bad, 0)]
    if kind != "null" and len(sys.argv) > 2:
        calls += [("sendfile", os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT), file, bad, 8)]
    for name, *values in calls:
        if kind == "cut off":
            # An earlier call may have written a null there.
            ctypes.memset(bad, ord("a"), 4)
        print(kind, name, call(name, *values), sep=": ")
