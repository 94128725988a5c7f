"""A raw file in a store."""

from __future__ import annotations

import errno
import io
import operator
import os
import stat
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from weir._native import ClosedError, Files
from weir._types import Buffer, Path

if TYPE_CHECKING:
    from weir._file_store import FileStore

ROOT = 0
_AT_POSITION = -1
_CREATION = os.O_CREAT | os.O_EXCL | os.O_TRUNC
_FLAGS = {"r": 0, "w": os.O_CREAT | os.O_TRUNC, "x": os.O_CREAT | os.O_EXCL, "a": os.O_CREAT | os.O_APPEND}


def status_of(stack: Files, at: int, flags: int = 0, *path: bytes) -> os.stat_result:
    numbers, times, block_size, blocks = stack.stat(at, flags, *path)
    named: dict[str, float] = {"st_blksize": block_size, "st_blocks": blocks}
    for name, (seconds, nanoseconds) in zip(("st_atime", "st_mtime", "st_ctime"), times):
        named[name] = seconds + nanoseconds * 1e-9
        named[name + "_ns"] = seconds * 10**9 + nanoseconds
    return os.stat_result((*numbers, *(seconds for seconds, _ in times)), named)


def flags_of(mode: str) -> int:
    kind = mode.replace("+", "", 1).replace("b", "", 1)
    if kind not in _FLAGS:
        raise ValueError(f"invalid mode: {mode!r}")
    return _FLAGS[kind] | (os.O_RDWR if "+" in mode else os.O_RDONLY if kind == "r" else os.O_WRONLY)


class File(io.RawIOBase):
    """What `FileStore.open` returns with `buffering=0`, and otherwise wraps.

    A forked child opens the file again when it first uses it. So each process has a position of its own, and closing
    the file in one process does nothing to the others.
    """

    _stack: Files | None = None
    _has_parents_position = False

    def __init__(self, store: FileStore, path: Path, mode: str = "r", permissions: int = 0o644) -> None:
        self.name = os.fspath(path)
        self.mode = mode
        self._store = store
        self._flags = flags_of(mode)
        self._inode: int | None = None
        size = self._attach(store._current(), self._flags, permissions)
        self._position = size if self._flags & os.O_APPEND else 0

    def _attach(self, stack: Files, flags: int, permissions: int = 0) -> int:
        """Opens the file for this process, and returns its size."""
        number = stack.open_file(os.fsencode(self.name), flags, permissions)
        try:
            mode, inode, *_, size = stack.stat(number, 0)[0]
            if self._inode not in (None, inode):
                raise FileNotFoundError
            if stat.S_ISDIR(mode):
                raise OSError(errno.EISDIR, f"{self.name!r} is a directory")
        except BaseException:
            stack.close_file(number)
            raise
        # A new lock, since a thread of the parent may have held the old one. It guards the position.
        self._lock = threading.RLock()
        self._number, self._inode, self._stack = number, inode, stack
        return size

    def _current(self) -> Files:
        if self.closed:
            raise ClosedError(errno.EBADF, "the file is closed")
        stack = self._store._current()
        if stack is not self._stack:
            with self._store._lock:
                try:
                    if stack is not self._stack:
                        self._attach(stack, self._flags & ~_CREATION)
                        self._has_parents_position = True
                except FileNotFoundError:
                    message = f"{self.name!r} was removed or replaced, so a forked child cannot go on using it"
                    raise OSError(errno.ESTALE, message) from None
        return stack

    def _for_reading(self) -> Files:
        if not self.readable():
            raise io.UnsupportedOperation("the file is not open for reading")
        return self._current()

    def _for_writing(self) -> Files:
        if not self.writable():
            raise io.UnsupportedOperation("the file is not open for writing")
        return self._current()

    def readable(self) -> bool:
        return self._flags & os.O_ACCMODE != os.O_WRONLY

    def writable(self) -> bool:
        return self._flags & os.O_ACCMODE != os.O_RDONLY

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        stack = self._for_reading()
        with self._lock:
            count = stack.read(self._number, buffer, self._position)
            self._position += count
        return count

    def readall(self) -> bytes:
        """In one request where it can, and not in the small pieces of RawIOBase."""
        stack = self._for_reading()
        parts = []
        with self._lock:
            while (left := stack.seek(self._number, 0, os.SEEK_END) - self._position) > 0:
                room = bytearray(left)
                del room[self.readinto(room) :]
                parts.append(room)
        return b"".join(parts)

    def write(self, data: Any) -> int:
        stack = self._for_writing()
        with self._lock:
            if self._flags & os.O_APPEND:
                count = stack.write(self._number, data, _AT_POSITION)
                if count > 0:
                    self._position = stack.seek(self._number, 0, os.SEEK_CUR)
            elif self._has_parents_position:
                message = f"a forked child would overwrite what others write to {self.name!r}; seek first, or append"
                raise OSError(errno.ESPIPE, message)
            else:
                count = stack.write(self._number, data, self._position)
                self._position += count
        return count

    def read_at(self, buffer: Buffer, offset: int) -> int:
        """As `readinto`, at an offset. It leaves the position alone, so threads do not wait for each other."""
        return self._for_reading().read(self._number, buffer, _checked(offset))

    def write_at(self, data: Buffer, offset: int) -> int:
        return self._for_writing().write(self._number, data, _checked(offset))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        stack = self._current()
        with self._lock:
            if whence in (os.SEEK_SET, os.SEEK_CUR):
                self._position = _checked(offset + self._position if whence == os.SEEK_CUR else offset)
            else:
                self._position = stack.seek(self._number, offset, whence)
            self._has_parents_position &= whence == os.SEEK_CUR
            return self._position

    def truncate(self, size: int | None = None) -> int:
        size = self._position if size is None else size
        self._for_writing().truncate(self._number, size)
        return size

    def stat(self) -> os.stat_result:
        return status_of(self._current(), self._number)

    def close(self) -> None:
        if self.closed:
            return
        super().close()
        stack, self._stack = self._stack, None
        if stack is not None and self._store._is_own(stack):
            # Closing the store has closed its files.
            with suppress(ClosedError):
                stack.close_file(self._number)

    def __repr__(self) -> str:
        return f"<weir.File {self.name!r} in {self._store.name!r}{', closed' if self.closed else ''}>"


def _checked(offset: int) -> int:
    if operator.index(offset) < 0:
        raise OSError(errno.EINVAL, "an offset cannot be negative")
    return offset
