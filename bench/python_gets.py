"""Times weir.Store and lmdb for bench/python.cc: python_gets.py STORE LMDB_DIRECTORY VALUE_BYTES KEYS

One thread makes one blocking call at a time, and each get returns a new bytes object. Neither side syncs. The sides
take turns on slices of the keys, so that a change in the machine's speed meets both alike. Times are by the wall clock.
"""

import os
import random
import sys
import time
from collections.abc import Callable

import lmdb  # type: ignore

import weir

SLICES = 20
WARM_PASSES = 3
BATCH_KEYS = 64

Work = Callable[[list[bytes]], None]


def thousands_a_second(work: Work, keys: list[bytes]) -> float:
    start = time.perf_counter()
    work(keys)
    return len(keys) / (time.perf_counter() - start) / 1000


def compare(keys: list[bytes], ours: Work, peers: dict[str, Work]) -> None:
    """Each side meets each key once. Peers share the slices out, so none finds a key in the processor's cache."""
    random.shuffle(keys)
    names = list(peers)
    for index in range(SLICES):
        # Copies, which lie in memory in the order in which they are used.
        part = [bytes(bytearray(key)) for key in keys[index::SLICES]]
        name = names[index // 2 % len(names)]
        sides = [ours, peers[name]]
        rates = {side: thousands_a_second(side, part) for side in (sides if index % 2 else reversed(sides))}
        print(rates[ours], rates[peers[name]], name)


def measure(store: weir.Store, environment: lmdb.Environment, value: bytes, count: int) -> None:
    def put(keys: list[bytes]) -> None:
        for key in keys:
            store[key] = value

    def get(keys: list[bytes]) -> None:
        for key in keys:
            store.get(key)

    def get_many(keys: list[bytes]) -> None:
        for start in range(0, len(keys), BATCH_KEYS):
            store.get_many(keys[start : start + BATCH_KEYS])

    def lmdb_put(keys: list[bytes]) -> None:
        for key in keys:
            with environment.begin(write=True) as transaction:
                transaction.put(key, value)

    def lmdb_one_transaction(keys: list[bytes]) -> None:
        with environment.begin() as transaction:
            for key in keys:
                transaction.get(key)

    def lmdb_transaction_per_get(keys: list[bytes]) -> None:
        for key in keys:
            with environment.begin() as transaction:
                transaction.get(key)

    def lmdb_get_many(keys: list[bytes]) -> None:
        with environment.begin() as transaction:
            for start in range(0, len(keys), BATCH_KEYS):
                transaction.cursor().getmulti(keys[start : start + BATCH_KEYS])

    def lmdb_gets(work: str) -> dict[str, Work]:
        return {f"{work}/lmdb_one_txn": lmdb_one_transaction, f"{work}/lmdb_txn_per_get": lmdb_transaction_per_get}

    keys = [random.randbytes(16) for _ in range(count)]
    compare(keys, put, {"put/lmdb_txn_per_put": lmdb_put})
    compare(keys, get, lmdb_gets("first_get"))
    # The shared cache takes a large value only at its second get.
    with environment.begin() as transaction:
        if any(store[key] != value or transaction.get(key) != value for key in keys):
            raise SystemExit("a value has changed")
    for _ in range(WARM_PASSES):
        compare(keys, get, lmdb_gets("get"))
    compare(keys, get_many, {"get_many/lmdb_getmulti": lmdb_get_many})
    compare([random.randbytes(16) for _ in keys], get, {"missing_key/lmdb_one_txn": lmdb_one_transaction})


def main() -> None:
    name, directory, value_bytes, count = sys.argv[1:]
    random.seed(1)
    with weir.Store(name) as store, lmdb.open(directory, map_size=4 << 30, sync=False) as environment:
        measure(store, environment, os.urandom(int(value_bytes)), int(count))


if __name__ == "__main__":
    main()
