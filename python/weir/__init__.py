"""Weir's stores of keys and files, tags for a thread's I/O, and the control API."""

import sys

if "t" in sys.abiflags:
    raise ImportError("weir needs a CPython that has the GIL")

from weir._context import context
from weir._control import Control, ControlError, connect
from weir._file import File
from weir._file_store import FileStore
from weir._native import ClosedError
from weir._native import version as _version
from weir._store import Batch, Snapshot, Store, Usage
from weir._tree import prefix

__version__ = _version
__all__ = [
    "Batch",
    "ClosedError",
    "Control",
    "ControlError",
    "File",
    "FileStore",
    "Snapshot",
    "Store",
    "Usage",
    "connect",
    "context",
    "prefix",
]
