"""Opens a stack, and remembers how another process reaches the same one."""

from __future__ import annotations

import errno
import math
import os
from typing import NamedTuple

from weir._native import Stack
from weir._types import Path


class Address(NamedTuple):
    """A stack in a daemon, or in the process that hosts it."""

    directory: bytes
    mount: bytes
    timeout: float | None
    is_hosted: bool

    def open(self, stack: Stack) -> None:
        try:
            stack._open(self.mount, self.directory)
        except FileNotFoundError:
            if not self.is_hosted:
                raise
            message = f'the process that hosted "{os.fsdecode(self.mount)}" has closed it or ended'
            raise OSError(errno.ESHUTDOWN, message) from None
        self.limit_waits(stack)

    def limit_waits(self, stack: Stack) -> None:
        if self.timeout is not None:
            stack._set_timeout(-1 if self.timeout == math.inf else int(self.timeout * 1e9))


# The host's pid and the address, by the real path of each stack file that this process or an ancestor has hosted.
_hosted: dict[bytes, tuple[int, Address]] = {}


def _join_ancestor(stack: Stack, file: bytes, timeout: float | None) -> Address | None:
    """An image has one host at a time, so a worker that opens its parent's stack file must use its parent's stack."""
    if file not in _hosted or _hosted[file][0] == os.getpid():
        return None
    address = _hosted[file][1]._replace(timeout=timeout)
    try:
        address.open(stack)
    except OSError as error:
        if error.errno != errno.ESHUTDOWN:
            raise
        return None
    return address


def open_stack(stack: Stack, name: Path, directory: Path | None, timeout: float | None) -> Address:
    if timeout is not None and not timeout >= 0:
        raise ValueError("a timeout is a number of seconds, and not negative")
    encoded = os.fsencode(name)
    is_mounted = b"::" in encoded.partition(b"/")[0]
    file = None if is_mounted else os.path.realpath(encoded)
    if file is not None and (joined := _join_ancestor(stack, file, timeout)):
        return joined
    if is_mounted and directory is not None:
        stack._open(encoded, os.fsencode(directory))
    else:
        stack._open(encoded)
    runtime, mount = stack._share()
    address = Address(runtime, mount, timeout, is_hosted=not is_mounted)
    address.limit_waits(stack)
    if file is not None:
        _hosted[file] = os.getpid(), address
    return address


def require_kind(stack: Stack, address: Address, kind: bytes, what: str) -> None:
    if not address.mount.startswith(kind):
        stack.close()
        raise OSError(errno.EINVAL, f'"{os.fsdecode(address.mount)}" is not {what}')
