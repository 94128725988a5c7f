"""A store in other processes than the one that opened it, as in a data loader's workers."""

import json
import signal
import socket

import pytest

from harness.package import everywhere
from harness.timing import AT_ONCE


@everywhere
def test_forked_workers_read_and_write_beside_their_parent(box, package, place):
    name = package.keys(place)
    package.run("""
        store = weir.Store(NAME)
        store.update({b"%d" % number: b"%d" % number * 50 for number in range(300)})
        assert store[b"0"] == store[b"0"]
        snapshot = store.snapshot()
        def work(worker):
            for number in range(300):
                assert store[b"%d" % number] == b"%d" % number * 50
                store[b"out/%d/%d" % (worker, number)] = b"done"
            assert len(snapshot) == 300
            fork(lambda: store.put(b"grandchild/%d" % worker, store[b"1"]))()
            snapshot.close()
            store.close()
        joins = [fork(lambda: work(worker)) for worker in range(4)]
        for number in range(300):
            store[b"parent"] = b"%d" % number
        for join in joins:
            join()
        assert (len(store), len(snapshot)) == (300 + 4 * 301 + 1, 300)
    """)
    assert len(box.run(["weir", "kv", "list", name, "out/"]).stdout.split()) == 1200
    if place == "hosted":
        box.run(["weir", "fsck", name])


@everywhere
def test_a_worker_sees_what_its_parent_writes_later(package, place):
    package.keys(place)
    package.run("""
        store, (parent, child) = weir.Store(NAME), multiprocessing.Pipe()
        store[b"key"] = b"old"
        def work():
            child.send([store[b"key"] for _ in range(3)])
            child.recv()
            assert store[b"key"] == b"new"
            store.close()
        join = fork(work)
        assert parent.recv() == [b"old"] * 3
        store[b"key"] = b"new"
        parent.send("go on")
        join()
    """)


@everywhere
def test_a_fork_amid_other_threads_calls_leaves_the_child_a_working_store(package, place):
    package.keys(place)
    package.run("""
        store, done = weir.Store(NAME), threading.Event()
        def call():
            while not done.is_set():
                store.get(b"absent")
        def fork_often():
            try:
                for number in range(40):
                    fork(lambda: (store.put(b"%d" % number, b""), store.close()))()
            finally:
                done.set()
        in_threads(call, call, call, fork_often)
        assert len(store) == 40
    """)


def test_a_fork_waits_for_a_lock_that_another_thread_holds_in_libweir(package):
    """A stack's first open holds its lock while it asks the daemon, which is stopped."""
    package.files("daemon")
    process = package.start("""
        import ctypes
        library, stack = ctypes.CDLL("libweir.so.0"), ctypes.c_void_p()
        library.weir_file_open.restype = ctypes.c_int64
        assert library.weir_open(None, NAME.encode(), ctypes.byref(stack)) == 0
        def open_root():
            assert library.weir_file_open(stack, ctypes.c_int64(), b"/", os.O_RDONLY, 0) > 0
        input("opened\\n")
        threading.Thread(target=open_root).start()
        time.sleep(0.1)
        print("forking")
        fork(open_root)()
    """)
    assert process.hear() == "opened"
    package.daemon.send_signal(signal.SIGSTOP)
    process.say("")
    assert process.hear() == "forking"
    assert process.outlasts(0.1)
    package.daemon.send_signal(signal.SIGCONT)
    process.finish()


@everywhere
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_is_given_a_store_by_pickling(package, place, method):
    package.keys(place)
    package.run(f"""
        import copy
        def double(store, key):
            store[key] *= 2
        if __name__ == "__main__":
            store = copy.deepcopy(weir.Store(NAME))
            store.update({{b"a": b"1", b"b": b"2"}})
            os.environ["WEIR_DIR"] = os.getcwd()
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                pool.starmap_async(double, [(store, key) for key in store]).get(20)
            assert store == {{b"a": b"11", b"b": b"22"}}
            assert isinstance(error_of(pickle.dumps, store.snapshot()), TypeError)
    """)


def test_a_child_that_opens_its_parents_stack_file_gets_its_parents_store(package):
    package.keys("hosted")
    package.run("""
        with weir.Store(NAME) as store:
            fork(lambda: weir.Store(os.path.relpath(NAME)).put(b"joined", b""))()
            assert list(store) == [b"joined"]
        fork(lambda: weir.Store(NAME).put(b"hosted by the child", b""))()
        assert len(weir.Store(NAME)) == 2
    """)


def test_a_child_that_exits_in_the_ordinary_way_leaves_the_store_to_its_parent(package):
    package.keys("hosted")
    package.run("""
        store = weir.Store(NAME)
        for key in b"first", b"second":
            if os.fork() == 0:
                store[key] = b""
                sys.exit()
            assert os.wait()[1] == 0
        assert list(store) == [b"first", b"second"]
    """)


def test_a_worker_is_told_when_the_host_has_closed_the_store_and_does_not_keep_the_image(package):
    package.keys("hosted")
    package.run("""
        store, (parent, child) = weir.Store(NAME), multiprocessing.Pipe()
        store[b"key"], pickled = b"value", pickle.dumps(store)
        def work():
            child.send([store[b"key"] for _ in range(3)])
            child.recv()
            for error in error_of(store.get, b"key"), error_of(pickle.loads, pickled):
                assert error.errno == errno.ESHUTDOWN and "has closed it or ended" in error.strerror, error
        join = fork(work)
        parent.recv()
        store.close()
        with weir.Store(NAME) as again:
            again[b"key"] = b"newer"
            parent.send("go on")
            join()
    """)


def test_a_worker_whose_host_is_killed_fails_and_the_image_is_whole(box, package):
    name = package.keys("hosted")
    process = package.start("""
        store = weir.Store(NAME, timeout=0.5)
        def work():
            store[b"key"] = b"value"
            print(store[b"key"].decode())
            input()
            print(*(errno.errorcode[error_of(store.get, b"key").errno] for _ in range(2)))
        fork(work)()
    """)
    assert process.hear() == "value"
    process.kill()
    assert process.wait(AT_ONCE) == -signal.SIGKILL
    assert process.finish(None, stdin="\n").stdout == "ETIMEDOUT ESHUTDOWN\n"
    assert box.run(["weir", "kv", "get", name, "key"]).stdout == "value"


def test_a_host_takes_no_commands_and_a_silent_client_holds_nobody_up(box, package):
    package.keys("hosted")
    process = package.start("""
        store = weir.Store(NAME)
        print(*{line.split()[5].rpartition("/")[0] for line in open("/proc/self/maps") if "/weir-host-" in line})
        input()
        fork(lambda: store.put(b"key", b"value"))()
    """)
    directory = process.hear()
    with socket.socket(socket.AF_UNIX) as silent:
        silent.connect(f"{directory}/weir.sock")
        silent.sendall(json.dumps({"method": "open_stack"}).encode()[:9])
        refused = box.run("weir unmount --force kv::/lab", env={"WEIR_DIR": directory}, status=None)
        assert "a hosted stack has no control API" in refused.stderr
        process.finish(stdin="\n")


@everywhere
def test_each_worker_has_its_own_position_in_a_file_that_its_parent_opened(package, place):
    package.files(place)
    package.run("""
        files = weir.FileStore(NAME)
        file = files.open("data", "w+b", 0)
        file.write(b"0123456789")
        file.seek(2)
        def work():
            assert file.read(3) == b"234"
            file.close()
            with pickle.loads(pickle.dumps(files)).open("log", "a") as log:
                log.write("done\\n")
        for join in [fork(work) for _ in range(3)]:
            join()
        fork(file.close)()
        assert file.read() == b"23456789" and files.open("log").read() == "done\\n" * 3

        files.rename("log", "data")
        def find_it_replaced():
            assert error_of(file.read).errno == errno.ESTALE
        fork(find_it_replaced)()
    """)


def test_a_worker_does_not_write_at_the_position_that_it_inherited(package):
    package.files("hosted")
    package.run("""
        files = weir.FileStore(NAME)
        log, appended = files.open("log", "wb", 0), files.open("appended", "ab", 0)
        log.write(b"head")
        def work():
            assert error_of(log.write, b"lost").errno == errno.ESPIPE
            log.seek(0, os.SEEK_END)
            log.write(b"+")
            appended.write(b"+")
        for _ in range(2):
            fork(work)()
        assert (files.open("log").read(), files.open("appended").read()) == ("head++", "++")
    """)
