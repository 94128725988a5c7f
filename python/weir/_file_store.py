"""A store of files, with calls named as those of `os` are."""

from __future__ import annotations

import errno
import io
import os
import stat
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any, BinaryIO, Literal, TextIO, overload

from weir._address import Address, open_stack, require_kind
from weir._file import ROOT, File, status_of
from weir._native import Files
from weir._types import Path

_AT_SYMLINK_NOFOLLOW = 0x100
# Each fill of a buffer is a request, so it is larger than Python's usual one.
_BUFFER_BYTES = 64 * 1024

_BinaryMode = Literal["rb", "wb", "xb", "ab", "r+b", "w+b", "x+b", "a+b", "rb+", "wb+", "xb+", "ab+"]
_TextMode = Literal["r", "w", "x", "a", "r+", "w+", "x+", "a+", "rt", "wt", "xt", "at"]


class FileStore:
    """A store of files. It is opened and shared as a `Store` is. Paths start at its root, and no umask applies."""

    _lock = threading.RLock()
    _forks = 0

    @classmethod
    def _after_fork_in_child(cls) -> None:
        cls._lock = threading.RLock()
        cls._forks += 1

    def __init__(self, name: Path, *, directory: Path | None = None, timeout: float | None = None) -> None:
        self._stack, self._forks_at_open = Files(), self._forks
        self._writers: weakref.WeakSet[IO[Any]] = weakref.WeakSet()
        self._address = open_stack(self._stack, name, directory, timeout)
        require_kind(self._stack, self._address, b"fs::", "a file stack; weir.Store opens a key-value store")

    def _current(self) -> Files:
        """A forked child opens the stack again, so that the store closes the child's files when the child ends."""
        if self._forks_at_open != self._forks:
            with self._lock:
                if self._forks_at_open != self._forks and not self.closed:
                    self._connect(self._address)
        return self._stack

    def _connect(self, address: Address) -> None:
        stack = Files()
        address.open(stack)
        self._address, self._stack, self._writers = address, stack, weakref.WeakSet()
        self._forks_at_open = self._forks

    def _is_own(self, stack: Files) -> bool:
        return stack is self._stack and self._forks_at_open == self._forks

    @property
    def name(self) -> str:
        """The stack's name, such as "fs::/mnt/lab"."""
        return os.fsdecode(self._address.mount)

    @property
    def closed(self) -> bool:
        return self._stack.closed

    def close(self) -> None:
        """It first closes the buffered files that this process has opened for writing, so that they lose nothing."""
        with ExitStack() as closing:
            closing.callback(self._stack.close)
            with self._lock:
                for file in self._writers if self._is_own(self._stack) else ():
                    closing.callback(_close_unless_detached, file)

    def flush(self) -> None:
        """Makes what the store has been given so far survive a power failure."""
        self._current().flush()

    @overload
    def open(self, path: Path, mode: _BinaryMode, buffering: Literal[0], *, permissions: int = ...) -> File: ...
    @overload
    def open(self, path: Path, mode: _BinaryMode, *, permissions: int = ...) -> BinaryIO: ...
    @overload
    def open(
        self,
        path: Path,
        mode: _TextMode = ...,
        buffering: int = ...,
        encoding: str | None = ...,
        errors: str | None = ...,
        newline: str | None = ...,
        *,
        permissions: int = ...,
    ) -> TextIO: ...
    @overload
    def open(
        self,
        path: Path,
        mode: str,
        buffering: int = ...,
        encoding: str | None = ...,
        errors: str | None = ...,
        newline: str | None = ...,
        *,
        permissions: int = ...,
    ) -> Any: ...
    def open(
        self,
        path: Path,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        *,
        permissions: int = 0o644,
    ) -> Any:
        """As the built-in `open`, but text is UTF-8 by default. A new file gets `permissions`."""
        is_binary = "b" in mode
        if is_binary and ("t" in mode or (encoding, errors, newline) != (None, None, None)):
            raise ValueError("a binary file takes no encoding, errors or newline, and no 't' in its mode")
        if not is_binary and buffering == 0:
            raise ValueError("a text file cannot be unbuffered")
        raw = File(self, path, mode.replace("t", "", 1), permissions)
        if buffering == 0:
            return raw
        kind = io.BufferedRandom if "+" in mode else io.BufferedWriter if raw.writable() else io.BufferedReader
        file: Any = kind(raw, buffering if buffering > 1 else _BUFFER_BYTES)
        if not is_binary:
            file = io.TextIOWrapper(file, encoding or "utf-8", errors, newline, line_buffering=buffering == 1)
        if raw.writable():
            with self._lock:
                self._writers.add(file)
        return file

    def listdir(self, path: Path = "/") -> list[str]:
        """The names in a directory, in byte order."""
        stack = self._current()
        directory = stack.open_file(os.fsencode(path), os.O_RDONLY | os.O_DIRECTORY, 0)
        try:
            return [os.fsdecode(name) for name in stack.names(directory)]
        finally:
            stack.close_file(directory)

    def walk(self, top: Path = "/") -> Iterator[tuple[str, list[str], list[str]]]:
        """As `os.walk` from the top down, but it raises errors, and lists every symbolic link among the files."""
        pending = [os.fsdecode(top)]
        while pending:
            path = pending.pop()
            directories: list[str] = []
            files: list[str] = []
            for name in self.listdir(path):
                is_directory = stat.S_ISDIR(self.lstat(os.path.join(path, name)).st_mode)
                (directories if is_directory else files).append(name)
            yield path, directories, files
            pending.extend(os.path.join(path, name) for name in reversed(directories))

    def stat(self, path: Path) -> os.stat_result:
        return status_of(self._current(), ROOT, 0, os.fsencode(path))

    def lstat(self, path: Path) -> os.stat_result:
        return status_of(self._current(), ROOT, _AT_SYMLINK_NOFOLLOW, os.fsencode(path))

    def statvfs(self) -> os.statvfs_result:
        return os.statvfs_result(self._current().statvfs())

    def _type_of(self, path: Path) -> int | None:
        """Unlike `os.path`, it does not take a store that has failed for a missing file."""
        try:
            return stat.S_IFMT(self.stat(path).st_mode)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
            return None

    def exists(self, path: Path) -> bool:
        return self._type_of(path) is not None

    def isdir(self, path: Path) -> bool:
        return self._type_of(path) == stat.S_IFDIR

    def isfile(self, path: Path) -> bool:
        return self._type_of(path) == stat.S_IFREG

    def mkdir(self, path: Path, mode: int = 0o755) -> None:
        self._current().mkdir(os.fsencode(path), mode)

    def makedirs(self, path: Path, mode: int = 0o755, exist_ok: bool = False) -> None:
        parent = os.path.dirname(os.fsencode(path).rstrip(b"/"))
        if parent and not self.exists(parent):
            self.makedirs(parent, exist_ok=True)
        try:
            self.mkdir(path, mode)
        except FileExistsError:
            if not (exist_ok and self.isdir(path)):
                raise

    def rmdir(self, path: Path) -> None:
        self._current().rmdir(os.fsencode(path))

    def unlink(self, path: Path) -> None:
        self._current().unlink(os.fsencode(path))

    def rename(self, source: Path, target: Path) -> None:
        self._current().rename(os.fsencode(source), os.fsencode(target))

    remove = unlink
    replace = rename

    def link(self, source: Path, target: Path) -> None:
        self._current().link(os.fsencode(source), os.fsencode(target))

    def symlink(self, text: Path, path: Path) -> None:
        self._current().symlink(os.fsencode(text), os.fsencode(path))

    def readlink(self, path: Path) -> str:
        return os.fsdecode(self._current().readlink(os.fsencode(path)))

    def truncate(self, path: Path, size: int) -> None:
        self._current().truncate(ROOT, size, os.fsencode(path))

    def chmod(self, path: Path, mode: int) -> None:
        self._current().chmod(os.fsencode(path), mode)

    def chown(self, path: Path, user: int, group: int) -> None:
        self._current().chown(os.fsencode(path), user, group)

    def utime(self, path: Path, times: tuple[float, float] | None = None, *, ns: tuple[int, int] | None = None) -> None:
        """Sets the times of access and modification, in seconds or in nanoseconds; with neither, to now."""
        if times is not None and ns is not None:
            raise ValueError("give times or ns, not both")
        if times is not None:
            ns = _nanoseconds(times[0]), _nanoseconds(times[1])
        self._current().set_times(os.fsencode(path), *(divmod(each, 10**9) for each in ns or ()))

    def __enter__(self) -> FileStore:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<weir.FileStore {self.name!r}{', closed' if self.closed else ''}>"

    def __getstate__(self) -> dict[str, Any]:
        if self.closed:
            raise TypeError("a closed store cannot be pickled")
        return {name: value for name, value in vars(self).items() if name not in ("_stack", "_writers")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect(self._address)

    # A copy that only reached a hosted stack would stop working when the original was collected.
    def __copy__(self) -> FileStore:
        return self

    def __deepcopy__(self, memo: object) -> FileStore:
        return self


def _close_unless_detached(file: IO[Any]) -> None:
    is_open = False
    with suppress(ValueError):
        is_open = not file.closed
    if is_open:
        file.close()


def _nanoseconds(seconds: float) -> int:
    whole, fraction = divmod(seconds, 1)
    return int(whole) * 10**9 + round(fraction * 1e9)


os.register_at_fork(after_in_child=FileStore._after_fork_in_child)
