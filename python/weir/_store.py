"""A key-value store as a mapping of bytes."""

from __future__ import annotations

import os
from collections.abc import ItemsView, Iterable, Iterator, Mapping, MutableMapping, ValuesView
from contextlib import contextmanager
from typing import NamedTuple, NoReturn, TypeVar

from weir._address import Address, open_stack, require_kind
from weir._native import Keys
from weir._types import Buffer, Path

_Self = TypeVar("_Self", bound="_Reader")

# A scan fetches few keys at first, since its caller may want only one.
_FIRST_PAGE_KEYS = 256
_LARGEST_PAGE_KEYS = 4096
_KEYS_AT_ONCE = 256


def _copy(data: Buffer) -> bytes:
    if isinstance(data, str):
        raise TypeError("a store holds bytes, not str; use str.encode()")
    return data if type(data) is bytes else memoryview(data).tobytes()


class Usage(NamedTuple):
    """All but `keys` are in bytes."""

    capacity: int
    used: int
    keys: int
    index_memory: int


class Batch:
    """Changes for `Store.apply` to make in order, and all or none. It copies what it is given."""

    def __init__(self) -> None:
        self._changes: list[tuple[bytes, bytes | None]] = []

    def put(self, key: Buffer, value: Buffer) -> None:
        self._changes.append((_copy(key), _copy(value)))

    def delete(self, key: Buffer) -> None:
        """The key need not exist."""
        self._changes.append((_copy(key), None))

    __setitem__ = put
    __delitem__ = delete

    def __len__(self) -> int:
        return len(self._changes)


class _Reader(Keys, Mapping[bytes, bytes]):
    def _pages(self, prefix: bytes, after: bytes) -> Iterator[list[bytes]]:
        most = _FIRST_PAGE_KEYS
        while page := self._list(prefix, after, most):
            yield page
            if len(page) < most:
                return
            after, most = page[-1], _LARGEST_PAGE_KEYS

    def get_many(self, keys: Iterable[Buffer]) -> list[bytes | None]:
        """Each key's value, or None. It gives up the GIL once for many keys, but is not atomic."""
        wanted = tuple(keys)
        values: list[bytes | None] = []
        while (done := len(values)) < len(wanted):
            values += self._get_many(wanted[done : done + _KEYS_AT_ONCE])
        return values

    def scan_keys(self, prefix: Buffer = b"", *, after: Buffer = b"") -> Iterator[bytes]:
        """The keys that begin with `prefix` and come after `after`, in byte order. The store may change meanwhile."""
        pages = self._pages(_copy(prefix), _copy(after))
        return (key for page in pages for key in page)

    def scan(self, prefix: Buffer = b"", *, after: Buffer = b"") -> Iterator[tuple[bytes, bytes]]:
        """As `scan_keys`, with each key's value. It leaves out a key that is deleted before its turn."""
        return ((key, value) for key in self.scan_keys(prefix, after=after) if (value := self.get(key)) is not None)

    def __iter__(self) -> Iterator[bytes]:
        return self.scan_keys()

    def __bool__(self) -> bool:
        return bool(self._list(b"", b"", 1))

    def items(self) -> ItemsView[bytes, bytes]:
        return _Items(self)

    def values(self) -> ValuesView[bytes]:
        return _Values(self)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


# The usual views would raise KeyError for a key that another process has just deleted.
class _Items(ItemsView[bytes, bytes]):
    _mapping: _Reader

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        return self._mapping.scan()


class _Values(ValuesView[bytes]):
    _mapping: _Reader

    def __iter__(self) -> Iterator[bytes]:
        return (value for _, value in self._mapping.scan())

    def __contains__(self, value: object) -> bool:
        return any(each == value for each in self)


class Snapshot(_Reader):
    """A store as it was when the snapshot was taken. Changes fail with EROFS."""

    def __init__(self, store: Store) -> None:
        self._open_snapshot(store)

    def __len__(self) -> int:
        """It counts the keys."""
        return sum(map(len, self._pages(b"", b"")))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a snapshot cannot be pickled; pass the store, and take a snapshot there")


class Store(_Reader, MutableMapping[bytes, bytes]):
    """A key-value store. Threads may share it, forked children may go on using it, and it can be pickled.

    `name` is a stack that the daemon in `directory` has mounted, such as "kv::/lab", or a stack file for this process
    to host. `timeout` is how many seconds a call waits for a daemon that shows no sign of life.
    """

    def __init__(self, name: Path, *, directory: Path | None = None, timeout: float | None = None) -> None:
        self._address = open_stack(self, name, directory, timeout)
        require_kind(self, self._address, b"kv::", "a key-value stack; weir.FileStore opens a store of files")

    @property
    def name(self) -> str:
        """The stack's name, such as "kv::/lab"."""
        return os.fsdecode(self._address.mount)

    def put(self, key: Buffer, value: Buffer, *, durable: bool = False) -> None:
        """With `durable`, it returns only once the change would survive a power failure."""
        self._change(durable, key, value)

    def delete(self, key: Buffer, *, durable: bool = False) -> None:
        self._change(durable, key)

    def apply(self, batch: Batch, *, durable: bool = False) -> None:
        self._apply(tuple(batch._changes), durable)

    @contextmanager
    def batch(self, *, durable: bool = False) -> Iterator[Batch]:
        """A batch that is applied when the block ends, unless the block raises."""
        batch = Batch()
        yield batch
        self.apply(batch, durable=durable)

    def snapshot(self) -> Snapshot:
        return Snapshot(self)

    def usage(self) -> Usage:
        return Usage(*self._usage())

    def clear(self) -> None:
        """It deletes the keys a page at a time, and so is not atomic."""
        for page in self._pages(b"", b""):
            self._apply(tuple((key, None) for key in page), False)

    def __len__(self) -> int:
        return self.usage().keys

    def __repr__(self) -> str:
        return f"<weir.Store {self.name!r}{', closed' if self.closed else ''}>"

    def __reduce__(self) -> tuple[object, ...]:
        if self.closed:
            raise TypeError("a closed store cannot be pickled")
        return _reopen, (type(self), self._address), vars(self)

    # A copy that only reached a hosted stack would stop working when the original was collected.
    def __copy__(self) -> Store:
        return self

    def __deepcopy__(self, memo: object) -> Store:
        return self


def _reopen(kind: type[Store], address: Address) -> Store:
    store = kind.__new__(kind)
    address.open(store)
    return store
