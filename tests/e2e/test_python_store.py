"""weir.Store as a mapping: its values, its errors, threads, signals and its end."""

import signal
from pathlib import Path

import pytest

from harness.modules import bucket
from harness.package import everywhere
from harness.stores import write_stack
from harness.timing import AT_ONCE

FILES_IN_MEMORY = [{"type": "labfs"}, {"type": "labkvs"}, {"type": "ram", "size": "32MiB"}]


@everywhere
def test_a_store_does_what_a_dict_does(package, place):
    package.keys(place, size="256MiB")
    package.run("""
        import random
        random.seed(20)
        store, model = weir.Store(NAME), {}
        keys = [bytes(random.choices(b"\\0ab\\xff", k=random.randint(1, 3))) for _ in range(60)] + [b"k" * 1024]
        def value():
            return random.randbytes(random.choice([0, 1, 2, 100, 100, 5000, 65535, 65536, 65537, 300_000]))
        def outcome(call, *arguments):
            try:
                return call(*arguments)
            except KeyError as error:
                return error.args
        for step in range(1500):
            key, choice = random.choice(keys), random.randrange(10)
            if choice < 6:
                name = ["__getitem__", "__delitem__", "__contains__", "get", "pop", "__getitem__"][choice]
                assert outcome(getattr(store, name), key) == outcome(getattr(model, name), key), (step, name)
            elif choice == 6:
                store[key] = model[key] = value()
            elif choice == 7:
                with store.batch() as batch:
                    for key in random.choices(keys, k=random.randrange(5)):
                        if random.random() < 0.7:
                            batch[key] = model[key] = value()
                        else:
                            del batch[key]
                            model.pop(key, None)
            elif choice == 8:
                prefix, after = key[: random.randrange(1, 3)], random.choice([b"", *keys])
                expected = sorted(item for item in model.items() if item[0].startswith(prefix) and item[0] > after)
                assert list(store.scan(prefix, after=after)) == expected, step
            else:
                some = random.choices(keys, k=5)
                assert store.get_many(some) == [model.get(key) for key in some], step
            assert (len(store), bool(store)) == (len(model), bool(model)), step
        assert store == model and list(store.values()) == [model[key] for key in sorted(model)]
    """)


def test_long_scans_cross_pages_and_outlive_changes(package):
    package.keys("hosted")
    package.run("""
        store, keys = weir.Store(NAME), [b"%06d" % number for number in range(9000)]
        with store.batch(durable=True) as batch:
            for key in keys:
                batch[key] = key
        assert list(store) == store.get_many(keys) == keys
        assert list(store.scan_keys(b"001")) == keys[1000:2000]
        with store.snapshot() as snapshot:
            items = iter(store.items())
            assert next(items) == (keys[0], keys[0])
            store.delete(keys[1], durable=True)
            assert next(items) == (keys[2], keys[2])
            store.clear()
            assert (len(store), len(snapshot), snapshot[keys[1]]) == (0, 9000, keys[1])
            assert error_of(snapshot.__setitem__, b"a", b"b").errno == errno.EROFS
    """)


def test_the_command_and_the_package_see_the_same_store(box, package):
    name = package.keys("hosted")
    box.run(["weir", "kv", "put", name, "from-shell"], stdin="blue")
    package.run("""
        with weir.Store(NAME) as store:
            store.put(b"from-python", store[b"from-shell"] + b"!", durable=True)
    """)
    assert box.run(["weir", "kv", "get", name, "from-python"]).stdout == "blue!"


def test_any_buffer_serves_and_text_does_not(package):
    package.keys("hosted")
    package.run("""
        import array
        store = weir.Store(NAME)
        store[bytearray(b"key")] = array.array("H", [0x6161, 0x6262])
        assert store[memoryview(b"a key")[2:]] == b"aabb" and store.size_of(b"key") == 4
        room = bytearray(3)
        assert store.get_into(b"key", room, offset=2) == 2 and room[:2] == b"bb"
        with store.batch() as batch:
            batch[b"copied"] = room
            room[:] = b"longer than it was"
        assert store[b"copied"][:2] == b"bb"

        for call in store.get, store.__contains__, store.scan, weir.Batch().delete, lambda key: store.get_many([key]):
            assert isinstance(error := error_of(call, "key"), TypeError) and "encode" in str(error)
        for value in "text", 5, None:
            assert isinstance(error_of(store.put, b"key", value), TypeError)
            assert isinstance(error_of(weir.Batch().put, b"key", value), TypeError)
        assert isinstance(error_of(store.put, b"key", memoryview(b"abcd")[::2]), BufferError)
        assert isinstance(error_of(store.get_into, b"key", b"immutable"), BufferError)
        assert store[b"key"] == b"aabb"
    """)


def test_calls_keep_no_references_or_buffers(package):
    package.keys("hosted")
    package.run("""
        store, key, absent, value = weir.Store(NAME), bytearray(b"key"), bytearray(b"absent"), bytearray(70_000)
        def calls():
            store[key] = value
            store[key], key in store, store.get(absent, value), store.get_many([key, absent]), list(store)
            store.get_into(key, value), error_of(store.__getitem__, absent), error_of(store.put, key, "text")
            error_of(store.get_many, [key, "text"]), error_of(store.put, b"", value)
        def counts():
            import gc
            gc.collect()
            return [sys.getrefcount(each) for each in (store, key, absent, value)], sys.getallocatedblocks()
        calls()
        references, blocks = counts()
        for _ in range(200):
            calls()
        assert counts()[0] == references and counts()[1] < blocks + 100
    """)


def test_errors_are_os_errors_with_the_message_of_libweir(box, package):
    write_stack(box, "files", "fs::/lab", FILES_IN_MEMORY)
    package.keys("hosted", size="16MiB")
    package.run(f"""
        def refusal(call, *arguments, **keywords):
            error = error_of(call, *arguments, **keywords)
            assert isinstance(error, OSError)
            return errno.errorcode[error.errno] + ": " + error.strerror
        assert isinstance(error_of(weir.Store, "kv::/lab"), FileNotFoundError)
        assert refusal(weir.Store, "kv::/lab", directory="{box.work}").startswith("ENOENT: no daemon at {box.work}")
        assert "missing.yaml" in refusal(weir.Store, "missing.yaml")
        assert "FileStore" in refusal(weir.Store, "../files.yaml") and "weir.Store" in refusal(weir.FileStore, NAME)

        store = weir.Store(NAME)
        assert refusal(store.put, b"", b"") == "EINVAL: a key has from 1 to 1024 bytes, not 0"
        assert refusal(store.put, b"k" * 1025, b"").startswith("ENAMETOOLONG")
        assert refusal(store.put, b"big", bytes(20 << 20)).startswith('ENOSPC: cannot put "big" in "kv::/lab"')
        assert b"" not in store and store.get(b"k" * 1025, default=7) == 7

        def change(last_key):
            with store.batch() as batch:
                batch[b"first"] = b"1"
                batch[last_key] = b"2"
        assert refusal(change, b"").startswith("EINVAL") and isinstance(error_of(change, "text"), TypeError)
        assert not store

        store.close()
        store.close()
        assert store.closed and refusal(store.get, b"key") == refusal(len, store) == "EBADF: the store is closed"
        assert isinstance(error_of(store.get, b"key"), ValueError)
    """)


def test_a_daemon_that_has_gone_is_not_taken_for_a_missing_key(box, package):
    package.keys("daemon")
    process = package.start("""
        store = weir.Store(NAME, timeout=0.5)
        store[b"key"] = b"value"
        print(store[b"key"].decode())
        input()
        print(errno.errorcode[error_of(store.get, b"key").errno])
        input()
        print(*{errno.errorcode[error_of(call, b"key").errno] for call in (store.get, store.__contains__, store.pop)})
    """)
    assert process.hear() == "value"
    box.run("weir unmount --force kv::/lab")
    process.say("")
    assert process.hear() == "ESHUTDOWN"
    package.daemon.terminate()
    package.daemon.wait(AT_ONCE)
    assert process.finish(stdin="\n").stdout == "ESHUTDOWN\n"


@everywhere
def test_a_value_is_whole_while_threads_change_its_size(package, place):
    package.keys(place, size="256MiB")
    package.run("""
        store, done = weir.Store(NAME), threading.Event()
        values = [bytes([size % 251]) * size for size in (0, 1, 70_000, 10, 200_000, 65_536, 90_000)]
        store[b"key"] = b""
        def write():
            try:
                for value in values * 60:
                    store[b"key"] = value
            finally:
                done.set()
        def read():
            while not done.is_set():
                assert store[b"key"] in values and store.get_many([b"key"])[0] in values
        in_threads(write, read, read, read)
    """)


def test_other_threads_run_and_may_close_the_store_while_a_call_waits(box, package):
    """With so long a switch interval, the main thread runs again only if the other's call gives up the GIL."""
    package.keys("daemon", bucket(id="limit", rate="1KiB/s"))
    package.run("""
        store = weir.Store(NAME)
        sys.setswitchinterval(1000)
        writer = threading.Thread(target=store.put, args=(b"key", bytes(1_000_000)))
        writer.start()
        store.close()
        assert writer.is_alive() and isinstance(error_of(store.get, b"key"), weir.ClosedError)
        weir.connect().call("set", stack=NAME, module="limit", options={"rate": "1G"})
        writer.join()
    """)
    assert len(box.run("weir kv get kv::/lab key").stdout) == 1_000_000


def test_every_kind_of_call_gives_up_the_gil(box, package):
    write_stack(box, "files", "fs::/lab", FILES_IN_MEMORY)
    package.keys("hosted")
    package.run("""
        store, files = weir.Store(NAME), weir.FileStore("../files.yaml")
        store[b"key"], file, room, turns = b"value", files.open("file", "w+b", 0), bytearray(9), 0
        def count():
            global turns
            while True:
                turns += 1
                time.sleep(0.0001)
        sys.setswitchinterval(1000)
        threading.Thread(target=count, daemon=True).start()
        for call in (
            lambda: store[b"key"], lambda: b"key" in store, lambda: store.get_many([b"key"]), lambda: len(store),
            lambda: store.put(b"key", b"value"), lambda: store.apply(weir.Batch()), lambda: bool(store), store.flush,
            lambda: file.write_at(room, 0), lambda: file.read_at(room, 0), lambda: files.stat("file"),
        ):
            before, deadline = turns, time.monotonic() + 15
            while turns == before:
                assert time.monotonic() < deadline
                call()
    """)


@everywhere
@pytest.mark.parametrize("call", ["store[b'key'] = bytes(1_000_000)", "store.get_many([b'key'] * 1000)"])
def test_ctrl_c_ends_a_call_that_waits_for_a_limit(package, place, call):
    package.keys(place, bucket(read="1KiB/s") if "get" in call else bucket(write="1KiB/s", burst="64KiB"))
    process = package.start(f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        store = weir.Store(NAME)
        store[b"key"] = bytes(60_000)
        try:
            print("ready")
            {call}
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert process.hear() == "ready"
    assert process.outlasts(0.3)
    process.send_signal(signal.SIGINT)
    assert process.wait(AT_ONCE) == 0
    assert process.hear() == "interrupted"


def test_a_store_that_is_collected_lets_go_of_its_image(package):
    package.keys("hosted")
    package.run("""
        import gc
        weir.Store(NAME)[b"first"] = b"1"
        cycle = weir.Store(NAME)
        cycle.itself = cycle
        del cycle
        gc.collect()
        assert weir.Store(NAME)[b"first"] == b"1"
    """)


def test_a_store_serves_exit_handlers_and_daemon_threads_and_is_closed_at_exit(box, package):
    name = package.keys("hosted")
    directory = package.run("""
        import atexit, itertools
        atexit.register(lambda: store.put(b"last", b"words"))
        store = weir.Store(NAME)
        def write(store):
            for number in itertools.count():
                store[b"busy"] = b"%d" % number
        threading.Thread(target=write, args=(store,), daemon=True).start()
        print(*{line.split()[5].rpartition("/")[0] for line in open("/proc/self/maps") if "/weir-host-" in line})
    """).strip()
    assert "/weir-host-" in directory
    assert not Path(directory).exists()
    assert box.run(["weir", "kv", "get", name, "last"]).stdout == "words"
