"""Finds a private runtime from outside."""

import re
from pathlib import Path


def private_directory(variable):
    """The directory that a governed process's WEIR_RUNTIMES names."""
    return Path(re.search(r"/dev/shm/weir-run-\w{6}", variable)[0])


def world_writable(directory):
    """Sockets are left out: writing to one is how a client connects, and the runtime checks who did."""
    paths = [directory, *directory.rglob("*")]
    return [path for path in paths if (path.is_file() or path.is_dir()) and path.stat().st_mode & 0o002]
