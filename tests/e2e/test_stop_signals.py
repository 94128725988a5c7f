"""Once a handler for SIGINT, SIGTERM or SIGQUIT has run, the waiting call goes ahead: whole, counted and unpaid."""

import hashlib
import re
import signal
from pathlib import Path

import pytest

from harness.bypass import public_copy, require, require_filter
from harness.commands import NOBODY, as_user, python, read_file, weir_run
from harness.modules import bucket, classifier, rule
from harness.stores import KEYS, file_stack, key_stack, mount_point, mounted_in_kernel, on_image, write_stack
from harness.timing import AT_ONCE, wait_until
from harness.units import KIB, MIB

SIZE = 6 * MIB
RATE = "32K"
"""The call would take three minutes."""
IO_SETUP, IO_SUBMIT = 206, 209
PROGRAMS = {"interposer": "stoppable", "supervisor": "stoppable-static"}
MOVED = {"read": (SIZE, 0), "read_in_thread": (SIZE, 0), "write": (0, SIZE), "copy": (SIZE, SIZE)}


@pytest.fixture(autouse=True)
def _data(box):
    box.file("data", SIZE)


@pytest.fixture(params=PROGRAMS)
def program(request, box):
    if request.param == "supervisor":
        require_filter(box)
    return PROGRAMS[request.param]


def start_waiting(box, command):
    process = box.start(command)
    assert process.hear() == "ready"

    def waited():
        stats = box.daemon_stats()
        return sum(stats.total("wait_seconds", mount) for mount in stats.mounts)

    wait_until(lambda: waited() > 0.2, "the call has waited for a while")
    return process


def stop(process, number=signal.SIGINT):
    process.send_signal(number)
    process.wait(AT_ONCE)
    return process.finish().stdout


@pytest.mark.parametrize("execution", ["inline", "queued"])
@pytest.mark.parametrize("call", MOVED)
def test_the_waiting_call_goes_ahead_whole_counted_and_leaves_no_debt(box, daemon, program, call, execution):
    box.mount(classifier(rule("own", program=program)), bucket(rate=RATE), execution=execution)
    process = start_waiting(box, weir_run("", [program, call]))
    assert stop(process) == f"{SIZE} {signal.SIGINT:d}\n"
    stats = box.daemon_stats()
    assert stats.moved == MOVED[call]
    assert set(stats.by_channel("read_bytes") | stats.by_channel("write_bytes")) == {"own"}
    box.file("small", KIB)
    assert box.run(weir_run("", read_file("small"))).seconds < AT_ONCE


def test_other_signals_change_nothing_and_each_stop_signal_works(box, daemon, program):
    box.mount(bucket(rate=RATE))
    first = start_waiting(box, weir_run("", [program, "read"]))
    second = start_waiting(box, weir_run("", [program, "read"]))
    first.send_signal(signal.SIGUSR1)
    assert first.outlasts(0.4)
    assert stop(first, signal.SIGTERM) == f"{SIZE} {signal.SIGTERM:d}\n"
    assert second.outlasts(0.1)
    assert stop(second, signal.SIGQUIT) == f"{SIZE} {signal.SIGQUIT:d}\n"


@pytest.mark.parametrize("call", ["os.read(file, 1 << 30)", "os.pread(file, 1 << 30, 1000)"])
def test_a_large_read_touches_only_what_it_will_fill_and_brings_the_right_bytes(box, daemon, call):
    size = 48 * MIB
    expected = hashlib.sha1(box.file("large", size).read_bytes()[1000:]).hexdigest()
    box.mount(bucket(rate=RATE))
    reader = python(f"""
        import hashlib, os, signal
        signal.signal(signal.SIGINT, lambda *_: None)
        file = os.open("large", os.O_RDONLY)
        os.lseek(file, 1000, os.SEEK_SET)
        print("ready")
        print(hashlib.sha1({call}).hexdigest())
    """)
    process = start_waiting(box, weir_run("", reader))

    def memory():
        return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * KIB

    wait_until(lambda: memory() > size, "it has touched its buffer")
    assert process.outlasts(0.1)
    assert memory() < 2 * size
    assert stop(process) == f"{expected}\n"


def test_a_call_that_begins_after_the_handler_is_limited_again(box, daemon):
    box.mount(bucket(rate=RATE))
    reader = python("""
        import os, signal
        signal.signal(signal.SIGTERM, lambda *_: None)
        file = os.open("data", os.O_RDONLY)
        print("ready")
        while True:
            print(len(os.pread(file, 6 << 20, 0)))
    """)
    process = start_waiting(box, weir_run("", reader))
    process.terminate()
    assert process.hear() == str(SIZE)
    assert process.outlasts(0.3)
    assert box.daemon_stats().moved == (SIZE, 0)


@pytest.mark.parametrize("execution", ["inline", "queued"])
def test_dd_can_be_interrupted_while_its_stack_is_paused(box, daemon, execution):
    box.mount(bucket(read="paused"), execution=execution)
    process = box.start(weir_run("", "sh -c 'echo ready; exec dd if=data of=/dev/null bs=6M'"))
    assert process.hear() == "ready"
    assert process.outlasts(0.5)
    process.send_signal(signal.SIGINT)
    assert process.wait(AT_ONCE) == -signal.SIGINT


def test_a_call_that_waits_for_a_place_or_for_a_stopped_daemon_goes_ahead(box):
    daemon = box.start_daemon("weir daemon --grant-deadline 1h")
    box.mount({"type": "priority", "depth": 1}, {"type": "fault", "delay": "1h", "op": "write"})
    reader = python("""
        import os, signal
        signal.signal(signal.SIGINT, lambda *_: None)
        file = os.open("data", os.O_RDWR)
        print("ready")
        print(len(os.read(file, 1000)) if input() == "read" else os.write(file, b"x"))
        os._exit(0)
    """)
    holder, first, second = (box.start(weir_run("", reader), env={"WEIR_TIMEOUT": "1h"}) for _ in range(3))
    assert [process.hear() for process in (holder, first, second)] == ["ready"] * 3
    holder.say("write")
    assert holder.outlasts(0.3)
    for process in first, second:
        process.say("read")
    assert first.outlasts(0.3)
    assert stop(first) == "1000\n"
    daemon.send_signal(signal.SIGSTOP)
    assert stop(second) == "1000\n"


def store_writer(box, place="above labfs"):
    limit = bucket(write=RATE)
    if place == "in a linked stack":
        box.run(["weir", "mount", key_stack(box, limit)])
        stack = write_stack(box, "files", f"fs::{mount_point(box)}", [{"type": "labfs"}, {"type": "link", "to": KEYS}])
    else:
        modules = on_image(box, ["labfs"], "256MiB")
        modules.insert(["above labfs", "below labfs", "below labkvs"].index(place), limit)
        stack = write_stack(box, "files", f"fs::{mount_point(box)}", modules, allow={"user": "*"})
    box.run(["weir", "mount", stack])
    writer = python(f"""
        import os, signal
        signal.signal(signal.SIGINT, lambda *_: None)
        file = os.open("{mount_point(box)}/file", os.O_WRONLY | os.O_CREAT)
        print("ready")
        print(os.write(file, bytes({SIZE})), os.fstat(file).st_size)
    """)
    return weir_run("", writer)


@pytest.mark.parametrize("place", ["above labfs", "below labfs", "below labkvs", "in a linked stack"])
def test_a_write_to_a_limited_store_goes_ahead(box, daemon, place):
    assert stop(start_waiting(box, store_writer(box, place))) == f"{SIZE} {SIZE}\n"


def test_a_store_still_enforces_its_limit_on_another_user(box, daemon):
    process = start_waiting(box, as_user(NOBODY, store_writer(box)))
    process.send_signal(signal.SIGINT)
    assert process.outlasts(0.5)
    assert box.daemon_stats().moved == (0, 0)


def test_all_the_requests_of_one_submission_go_ahead(box, daemon):
    require(box, "libaio")
    box.mount(bucket(rate=RATE))
    submitter = python(f"""
        import ctypes, os, signal, struct
        signal.signal(signal.SIGINT, lambda *_: None)
        syscall, context, room = ctypes.CDLL(None).syscall, ctypes.c_long(), ctypes.create_string_buffer({MIB})
        read = struct.pack("16xHhIQQ24x", 0, 0, os.open("data", os.O_RDONLY), ctypes.addressof(room), {MIB})
        syscall({IO_SETUP}, 8, ctypes.byref(context))
        print("ready")
        print(syscall({IO_SUBMIT}, context, ctypes.c_long(6), (ctypes.c_char_p * 6)(*[read] * 6)))
    """)
    assert stop(start_waiting(box, weir_run("", submitter))) == "6\n"
    assert box.daemon_stats().moved == (6 * MIB, 0)


def test_a_process_that_pace_has_paused_can_be_stopped(box):
    require(box, "ungoverned bytes and --pace")
    writer = python("""
        import mmap, os, time
        print(os.getpid())
        with open("mapped", "w+") as file:
            file.truncate(8 << 20)
            mapping = mmap.mmap(file.fileno(), 0)
        mapping.write(bytes(8 << 20))
        time.sleep(600)
    """)
    process = box.start(weir_run(f"--limit {RATE} --pace", writer))
    status = Path(f"/proc/{process.hear()}/status")
    wait_until(lambda: "State:\tT" in status.read_text(), "it is paused")
    process.terminate()
    assert process.wait(AT_ONCE) == -signal.SIGTERM


@pytest.mark.parametrize("execution", ["inline", "queued"])
def test_libweir_lets_a_permit_go_ahead_and_puts_the_handler_back(box, daemon, execution):
    box.mount(bucket(rate=RATE), execution=execution)
    [library] = box.prefix.glob("lib*/**/libweir.so.0")
    engine = python(f"""
        import ctypes, signal
        signal.signal(signal.SIGTERM, lambda *_: None)
        weir, stack, permit = ctypes.CDLL("{library}"), ctypes.c_void_p(), ctypes.c_void_p()
        def handler():
            action = (ctypes.c_long * 20)()
            ctypes.CDLL(None).sigaction(signal.SIGTERM, None, action)
            return action[0]
        before = handler()
        assert weir.weir_open(None, b"{box.mount_name}", ctypes.byref(stack)) == 0
        print("ready")
        print(weir.weir_ask(stack, 0, None, ctypes.c_uint64({SIZE}), ctypes.byref(permit)), handler() == before)
        weir.weir_report(permit, ctypes.c_int64({SIZE}))
    """)
    assert stop(start_waiting(box, engine), signal.SIGTERM) == "0 True\n"
    assert box.daemon_stats().moved == (SIZE, 0)


@pytest.fixture(params=["store", "backing"])
def fuse_mount(request, box, daemon):
    """A directory with the file `data`, in which reads and writes are limited."""
    path = mount_point(box)
    limit = bucket(id="limit", rate="1G")
    if request.param == "store":
        stack = file_stack(box, limit, "labfs", vfs=True, allow={"user": "*"})
    else:
        modules = [limit, {"type": "passthrough"}]
        stack = write_stack(box, "front", f"fs::{path}", modules, vfs=True, backing=str(box.work), allow={"user": "*"})
    with mounted_in_kernel(box, stack, path):
        for name, size in {"data": SIZE, "copy": 0}.items():
            (path / name).write_bytes(bytes(size))
            (path / name).chmod(0o666)
        box.run(["weir", "set", f"fs::{path}", "limit", f"rate={RATE}"])
        yield path


def within(directory, command):
    return ["env", f"--chdir={directory}", *command]


def moved_since(box, before):
    return tuple(now - then for now, then in zip(box.daemon_stats().moved, before, strict=True))


@pytest.mark.parametrize("call", ["read", "write"])
def test_a_call_that_waits_in_a_fuse_mount_goes_ahead(box, fuse_mount, call):
    before = box.daemon_stats().moved
    process = start_waiting(box, within(fuse_mount, ["stoppable", call]))
    process.send_signal(signal.SIGUSR1)
    assert process.outlasts(0.4)
    assert stop(process, signal.SIGTERM).split()[0] == str(SIZE)
    assert moved_since(box, before) == MOVED[call]


def test_a_fuse_mount_holds_another_user_to_its_limit_and_lets_it_be_killed(box, fuse_mount):
    before = box.daemon_stats().moved
    program = public_copy(box, "stoppable")
    process = start_waiting(box, as_user(NOBODY, within(fuse_mount, [program, "write"])))
    process.send_signal(signal.SIGINT)
    assert process.outlasts(0.5)
    process.kill()
    assert process.wait(AT_ONCE) == -signal.SIGKILL
    assert moved_since(box, before)[1] < MIB


def test_a_program_with_no_handler_can_be_ended_in_a_paused_fuse_mount(box, fuse_mount):
    box.run(["weir", "set", f"fs::{fuse_mount}", "limit", "rate=paused"])
    process = box.start(["dd", "if=/dev/zero", f"of={fuse_mount}/copy", "bs=4k", "count=1", "conv=notrunc"])
    assert process.outlasts(0.5)
    process.terminate()
    assert process.wait(AT_ONCE) == -signal.SIGTERM
    assert (fuse_mount / "copy").stat().st_size == 0
