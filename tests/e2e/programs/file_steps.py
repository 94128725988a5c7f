"""Makes one call in ROOT for each line of JSON that it reads, and prints how that ended.

file_steps.py ROOT
"""

import errno
import fcntl
import json
import os
import stat
import sys
import zlib

os.chdir(sys.argv[1])
held = {}


def described(status):
    is_directory = stat.S_ISDIR(status.st_mode)
    return status.st_mode, 0 if is_directory else status.st_size


def with_file(path, flags, action):
    file = os.open(path, flags, 0o644)
    try:
        return action(file)
    finally:
        os.close(file)


def hold(slot, path, flags=os.O_RDONLY):
    file = os.open(path, flags)
    if slot in held:
        os.close(held[slot])
    held[slot] = file


def lock(slot):
    fcntl.flock(held[slot], fcntl.LOCK_SH)
    fcntl.flock(held[slot], fcntl.LOCK_UN)


CALLS = {
    "read": lambda path: with_file(path, os.O_RDONLY, lambda file: zlib.crc32(os.read(file, 1 << 20))),
    "stat": lambda path: described(os.stat(path)),
    "lstat": lambda path: described(os.lstat(path)),
    "list": lambda path: sorted(os.listdir(path)),
    "readlink": os.readlink,
    "realpath": lambda path: os.path.relpath(os.path.realpath(path)),
    "access": lambda path: os.access(path, os.X_OK),
    "hold": hold,
    "read on": lambda slot: zlib.crc32(os.read(held[slot], 300)),
    "read all": lambda slot: zlib.crc32(os.pread(held[slot], 1 << 20, 0)),
    "fstat": lambda slot: described(os.fstat(held[slot])),
    "lock": lock,
    "is removed": lambda slot: os.readlink(f"/proc/self/fd/{held[slot]}").endswith(" (deleted)"),
    "identity": lambda slot: [*os.fstat(held[slot])[:7], os.fstat(held[slot]).st_mtime_ns],
    "hold to write": lambda path: hold("writer", path, os.O_RDWR),
    "write on": lambda text: os.write(held["writer"], text.encode()),
    "append": lambda path, text: with_file(
        path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, lambda file: os.write(file, text.encode())
    ),
    "overwrite": lambda path, text: with_file(path, os.O_WRONLY, lambda file: os.write(file, text.encode())),
    "truncate": os.truncate,
    "chmod": os.chmod,
    "unlink": os.unlink,
    "rename": os.rename,
    "link": os.link,
    "symlink": os.symlink,
    "mkdir": os.mkdir,
    "rmdir": os.rmdir,
}

for line in sys.stdin:
    name, *arguments = json.loads(line)
    try:
        ending = CALLS[name](*arguments)
    except OSError as error:
        ending = errno.errorcode[error.errno]
    except KeyError:
        ending = "not held"
    print(json.dumps(ending), flush=True)
