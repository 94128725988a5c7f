"""More callers, or longer lines, than the daemon has room for."""

import json
import re
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import pytest

from harness.commands import python, weir_run
from harness.control import Control
from harness.controller import Place, policy_file
from harness.modules import bucket
from harness.stores import write_stack
from harness.timing import AT_ONCE, wait_until
from harness.units import MIB

STAT_IN_THREADS = """
    import os, resource, sys, threading
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    threading.stack_size(256 << 10)
    done = []
    threads = [threading.Thread(target=lambda: done.append(os.stat(sys.argv[1]))) for _ in range(int(sys.argv[2]))]
    for thread in threads:
        thread.start()
    print("started")
    for thread in threads:
        thread.join()
    print(len(done))
"""

FLUSH_IN_THREADS = """
    import ctypes, resource, sys, threading
    weir, stack = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
    assert weir.weir_open(None, b"blk::/disk", ctypes.byref(stack)) == 0
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    results, start = [], threading.Barrier(300)
    def flush():
        start.wait()
        results.append(weir.weir_flush(stack))
    threads = [threading.Thread(target=flush) for _ in range(300)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print(results.count(0))
"""

STAT_IN_PROCESSES = """
    import os, sys, time
    for _ in range(int(sys.argv[2])):
        if os.fork() == 0:
            os.stat(sys.argv[1])
            time.sleep(0.05)
            os._exit(0)
    print(sum(os.wait()[1] == 0 for _ in range(int(sys.argv[2]))))
"""


def mount_store(box):
    modules = [bucket(id="limit"), {"type": "labfs"}, {"type": "labkvs"}, {"type": "ram", "size": "16MiB"}]
    box.run(["weir", "mount", write_stack(box, "store", f"fs::{box.root}/lab", modules)])
    return box.root / "lab"


def queue_count(box):
    return len(list(box.weir_dir.glob("queue-*.rings")))


def peak_memory(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024


def connect(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(AT_ONCE)
    connection.connect(str(path))
    return connection


@pytest.mark.parametrize(("options", "threads", "queues"), [("", 2100, 2048), ("--max-queues 4", 50, 4)])
def test_threads_beyond_the_last_queue_wait_their_turn(box, options, threads, queues):
    box.start_daemon(f"weir daemon {options}")
    store = mount_store(box)
    box.run(f"weir set fs::{store} limit meta=paused")
    program = box.start([*weir_run("", python(STAT_IN_THREADS)), store, threads])
    assert program.hear() == "started"
    while (count := queue_count(box)) < queues:
        time.sleep(0.2)
        wait_until(lambda earlier=count: queue_count(box) > earlier, "every queue is in use")
    box.run(f"weir set fs::{store} limit meta=unlimited")
    assert program.finish().stdout == f"{threads}\n"


def test_threads_of_libweir_beyond_the_last_queue_wait_their_turn(box):
    box.start_daemon("weir daemon --max-queues 4")
    modules = [{"type": "fault", "delay": "5ms"}, {"type": "ram", "size": "1MiB"}]
    box.run(["weir", "mount", write_stack(box, "disk", "blk::/disk", modules)])
    (library,) = box.prefix.glob("lib*/**/libweir.so")
    assert box.run([*python(FLUSH_IN_THREADS), library]).stdout == "300\n"


def test_processes_beyond_the_last_place_wait_for_a_store(box):
    box.start_daemon("weir daemon --max-clients 4")
    outcome = box.run([*weir_run("", python(STAT_IN_PROCESSES)), mount_store(box), 16], env={"WEIR_TIMEOUT": "30s"})
    assert (outcome.stdout, outcome.stderr) == ("16\n", "")


@pytest.mark.parametrize(("door", "status"), [("preload", 1), ("seccomp", -signal.SIGKILL)])
def test_a_strict_program_beyond_the_last_place_waits_and_then_fails(box, door, status):
    box.start_daemon("weir daemon --max-clients 1")
    box.mount(bucket(), execution="queued")
    box.file("data", 10)
    holder = box.start(weir_run("", python("open('data').close(); print('holding'); input()")))
    assert holder.hear() == "holding"
    reader = weir_run(f"--strict --intercept {door}", "wc -c -l data")
    assert "queue" in box.run(reader, status=status, env={"WEIR_TIMEOUT": "200ms"}).stderr
    waiting = box.start(reader)
    assert waiting.outlasts(0.3)
    holder.finish(stdin="\n")
    assert waiting.finish().stdout.split()[1] == "10"
    assert box.daemon_stats().moved == (10, 0)


def test_a_process_keeps_no_room_for_a_large_append(box, daemon):
    appender = python(f"""
        import os, sys
        print(os.write(os.open(sys.argv[1] + "/log", os.O_CREAT | os.O_WRONLY | os.O_APPEND), bytes({5 * MIB})))
        input()
    """)
    assert box.start([*weir_run("", appender), mount_store(box)]).hear() == str(5 * MIB)
    wait_until(lambda: sum(size_of(path) for path in box.weir_dir.glob("queue-*")) < MIB, "its queue has gone")


def size_of(path):
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def test_no_queue_is_made_for_a_caller_that_has_left(box):
    daemon = box.start_daemon("weir daemon --max-queues 1")
    params = {"stack": f"fs::{mount_store(box)}", "layout": 1}
    line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "open_queue", "params": params}).encode() + b"\n"
    # Making a queue's files would change the directory.
    before = box.weir_dir.stat().st_mtime_ns
    daemon.send_signal(signal.SIGSTOP)
    for _ in range(100):
        with connect(box.weir_dir / "weir.sock") as caller:
            caller.sendall(line)
    daemon.send_signal(signal.SIGCONT)
    control = Control(box)
    for _ in range(10):
        control.call("version")
    assert box.weir_dir.stat().st_mtime_ns == before
    assert "queue" in control.call("open_queue", **params)


def call_with(params):
    return b'{"jsonrpc":"2.0","id":1,"method":"mount","params":' + params + b"}"


def test_no_line_takes_much_memory(box, daemon):
    control = Control(box)
    for line in (
        b"[" + b"0," * 4_000_000 + b"0]",
        b"[" + b"[[],{}]," * 1_000_000 + b"0]",
        b"[" * (7 * MIB),
        call_with(b'{"stack":{"modules":[' + b"0," * 4_000_000 + b"0]}}"),
        call_with(b'{"stack":{"modules":[' + b"0," * 399_000 + b"0]}}"),
        call_with(b"{" + b"".join(b'"%x":0,' % key for key in range(700_000)) + b'"z":0}'),
        call_with(b'{"text":"modules: [' + b"0," * 500_000 + b'0]"}'),
    ):
        control.socket.sendall(line + b"\n")
        assert "error" in json.loads(control.lines.readline())
        assert peak_memory(daemon) < 300 * MIB, line[:80]


def test_many_long_lines_at_once_are_answered_or_refused_in_bounded_memory(box, daemon):
    callers = [connect(box.weir_dir / "weir.sock") for _ in range(40)]
    for caller in callers:
        caller.sendall(b'{"jsonrpc":"2.0","id":1,"method":"version"' + b" " * (7 * MIB))
    answers = []
    for caller in callers:
        caller.sendall(b"}\n")
        answers.append(json.loads(caller.makefile("rb").readline()))
    assert any("result" in answer for answer in answers)
    assert all("result" in answer or "again later" in answer["error"]["message"] for answer in answers)
    assert peak_memory(daemon) < 200 * MIB


def test_a_controller_keeps_little_for_callers_that_send_much_and_read_nothing(box):
    place = Place(box).start_daemon().start_controller(policy_file(box, capacity="1G"))
    before = peak_memory(place.process)
    callers = []
    for text in [b" " * (8 * MIB), b'{"method":"status"}\n' * 100_000] * 4:
        callers.append(connect(next(path for path in box.weir_dir.glob("*.sock") if path.name != "weir.sock")))
        callers[-1].settimeout(0.2)
        with suppress(OSError):
            callers[-1].sendall(text)
    assert place.status()["role"] == "leader"
    assert peak_memory(place.process) - before < 8 * MIB
