"""Several callers in one store: each call happens once, an append stays whole, and a handle is its holders' alone."""

import random
import textwrap
import time

import pytest

from harness.blocks import library_directory
from harness.commands import NOBODY, arguments, as_user, python, shell, weir_run
from harness.load import Client
from harness.modules import classifier, rule
from harness.stores import KEYS, file_stack, key_stack, mount_point, mounted_in_kernel, write_stack, yara_scanner
from harness.units import KIB, MIB

EVERYONE = {"user": "*"}

NATIVE = """
import ctypes, errno, os, sys
library, stack = ctypes.CDLL("libweir.so"), ctypes.c_void_p()
assert library.weir_open(None, b"fs::" + sys.argv[1].encode(), ctypes.byref(stack)) == 0
def call(name, *arguments):
    function = getattr(library, "weir_file_" + name)
    function.restype = ctypes.c_int64 if name == "open" else ctypes.c_int
    return function(stack, *[ctypes.c_int64(each) if isinstance(each, int) else each for each in arguments])
"""


def native(box, program, *words):
    """A Python program in which `call("open", ...)` is weir_file_open on the file stack."""
    environment = ["env", f"LD_LIBRARY_PATH={library_directory(box)}"]
    return arguments(environment, python(NATIVE + textwrap.dedent(program)), [mount_point(box), *words])


@pytest.mark.threads
@pytest.mark.parametrize("way", ["direct", "link", "scanner"])
@pytest.mark.parametrize("door", ["files", "keys"])
def test_racing_callers_have_each_call_carried_out_once_through_killed_daemons(box, daemon, door, way):
    front = [yara_scanner(box)] if way == "scanner" else []
    box.run(["weir", "mount", file_stack(box, *front, "labfs") if door == "files" else key_stack(box, *front)])
    name = f"fs::{mount_point(box)}" if door == "files" else KEYS
    if way == "link":
        box.run(["weir", "mount", write_stack(box, "link", f"{name}-link", [{"type": "link", "to": name}])])
        name += "-link"
    client = Client(box, "racers", door, name.removeprefix("fs::"), "" if door == "files" else None, "racers.py")
    client.await_progress()
    chance = random.Random(1)
    for _ in range(15):
        time.sleep(chance.uniform(0, 0.02))
        daemon.kill_group()
        daemon = box.start_daemon()
    client.await_progress()
    client.process.kill_group()
    daemon.terminate()
    daemon.finish()


APPENDERS = {
    "write": "file = os.open(path, flags | os.O_APPEND); append = lambda data: os.write(file, data)",
    "writev": "file = os.open(path, flags | os.O_APPEND); append = lambda data: os.writev(file, [data[:9], data[9:]])",
    "pwritev2": "file = os.open(path, flags); append = lambda data: os.pwritev(file, [data], 0, os.RWF_APPEND)",
    "fcntl": "file = os.open(path, flags); fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND); "
    "append = lambda data: os.write(file, data)",
    "native": "file = call('open', 0, b'log', flags | os.O_APPEND, 0o644); "
    "append = lambda data: call('write', file, data, len(data), -1)",
}


def appender(box, kind, letter, size, count):
    return f"""
        import fcntl, os, sys
        path, flags = "{mount_point(box)}/log", os.O_CREAT | os.O_WRONLY
        {APPENDERS[kind]}
        record = b"{letter}" * {size - 1} + b"\\n"
        print("ready", flush=True)
        sys.stdin.readline()
        assert all(append(record) == {size} for _ in range({count}))
    """


def whole_records(box, processes, size):
    for process in processes:
        assert process.hear() == "ready"
    for process in processes:
        process.say("go")
    for process in processes:
        process.finish()
    count = f"""
        with open("{mount_point(box)}/log", "rb") as log:
            print(sum(len(line) == {size} and line.count(line[:1]) == {size - 1} for line in log))
    """
    return int(box.run(weir_run("", python(count))).stdout)


@pytest.mark.parametrize(("size", "count", "options"), [(5 * MIB + 1, 4, ""), (17 * MIB, 2, "--limit 1T")])
def test_large_appends_through_weir_run_and_libweir_stay_whole(box, daemon, size, count, options):
    box.run(["weir", "mount", write_stack(box, "files", f"fs::{mount_point(box)}", in_memory("256MiB"))])
    programs = {kind: appender(box, kind, letter, size, count) for kind, letter in zip(APPENDERS, "abcde", strict=True)}
    commands = [native(box, programs.pop("native")), *(weir_run(options, python(each)) for each in programs.values())]
    assert whole_records(box, [box.start(command) for command in commands], size) == count * len(APPENDERS)


def in_memory(size):
    return [{"type": "labfs"}, {"type": "labkvs"}, {"type": "ram", "size": size}]


def test_an_append_of_the_largest_batch_is_one_request(box, daemon):
    box.run(["weir", "mount", write_stack(box, "files", f"fs::{mount_point(box)}", in_memory("256MiB"))])
    box.run(weir_run("", python(appender(box, "write", "a", 128 * MIB, 1))), stdin="go\n")
    assert (box.daemon_stats().total("write_ops"), box.daemon_stats().total("write_bytes")) == (1, 128 * MIB)


@pytest.mark.threads
@pytest.mark.parametrize(("size", "count"), [(5000, 500), (512 * KIB + 1, 20)])
def test_appends_through_fuse_stay_whole_beside_those_through_weir_run(box, daemon, size, count):
    with mounted_in_kernel(box, file_stack(box, vfs=True), mount_point(box)):
        first, second = (python(appender(box, "write", letter, size, count)) for letter in "ab")
        assert whole_records(box, [box.start(first), box.start(weir_run("", second))], size) == 2 * count


@pytest.fixture
def private_file(box, daemon):
    box.run(["weir", "mount", file_stack(box, "permissions", "labfs", allow=EVERYONE)])
    path = mount_point(box) / "private"
    box.run(weir_run("", shell(f"umask 077; echo secret >{path}")))
    return path


@pytest.mark.parametrize("user", [None, NOBODY])
def test_a_handle_is_of_no_use_to_a_process_that_lacks_its_descriptor(box, private_file, user):
    opener = box.start(native(box, "print(call('open', 0, b'private', os.O_RDWR, 0)); sys.stdin.read()"))
    thief = """
        handle, room = int(sys.argv[2]), ctypes.create_string_buffer(200)
        assert call("open", 0, None, os.O_RDONLY, 0) > 0
        tries = [("read", handle, room, 6, 0), ("write", handle, room, 6, 0), ("stat", handle, None, room, 0),
                 ("open", handle, None, os.O_RDONLY, 0), ("close", handle)]
        print(*{errno.errorcode.get(-call(*each), "success") for each in tries})
    """
    command = native(box, thief, opener.hear())
    assert box.run(as_user(user, command) if user else command).stdout == "EBADF\n"


def test_a_descriptor_serves_whoever_inherits_it_and_is_counted_once(box, private_file):
    reader = " ".join(as_user(NOBODY, "dd bs=100 count=1 status=none"))
    before = box.daemon_stats().total("read_ops")
    assert box.run(weir_run("", shell(f"exec 3<{private_file}; {reader} <&3; true"))).stdout == "secret\n"
    assert box.daemon_stats().total("read_ops") == before + 1
    forks = f"""
        file, room = call("open", 0, b"private", os.O_RDONLY, 0), ctypes.create_string_buffer(7)
        if os.fork() == 0:
            os.setuid({NOBODY})
            print(call("read", file, room, 6, 0), room.value.decode(), call("open", 0, b"private", os.O_RDONLY, 0))
            os._exit(0)
        os.wait()
    """
    assert box.run(native(box, forks)).stdout == "6 secret -13\n"


def test_a_descriptor_serves_another_user_who_is_sent_it_and_goes_on_after_a_restart(box, daemon, private_file):
    box.run(weir_run("", f"chown 6001 {private_file}"))
    receive = f"""
        import os, socket, sys
        listener = socket.socket(socket.AF_UNIX)
        listener.bind("\\0{box.root}")
        listener.listen()
        print("listening")
        [file] = socket.recv_fds(listener.accept()[0], 1, 1)[1]
        while sys.stdin.readline():
            print(os.read(file, 3).decode())
    """
    send = f"""
        import os, socket
        peer = socket.socket(socket.AF_UNIX)
        peer.connect("\\0{box.root}")
        socket.send_fds(peer, [b"!"], [os.open("{private_file}", os.O_RDONLY)])
    """
    receiver = box.start(as_user(6002, weir_run("", python(receive))))
    assert receiver.hear() == "listening"
    box.run(as_user(6001, weir_run("", python(send))))
    receiver.say("read")
    assert receiver.hear() == "sec"
    daemon.kill_group()
    box.start_daemon()
    assert receiver.finish(stdin="read\n").stdout == "ret\n"


def test_a_path_rule_sees_every_call_on_a_file_that_libweir_has_opened(box, daemon):
    box.run(["weir", "mount", file_stack(box, classifier(rule("log", path=f"{mount_point(box)}/logs/*.log")), "labfs")])
    program = """
        call("mkdir", 0, b"logs", 0o755)
        directory, room = call("open", 0, b"logs", os.O_DIRECTORY, 0), ctypes.create_string_buffer(100)
        for at, path in (0, b"logs/a.log"), (directory, b"b.log"), (directory, b"other"):
            file = call("open", at, path, os.O_CREAT | os.O_RDWR, 0o644)
            assert (call("write", file, room, 100, 0), call("read", file, room, 10, 0)) == (100, 10)
            assert (call("truncate", file, None, 0), call("close", file)) == (0, 0)
    """
    box.run(native(box, program))
    stats = box.daemon_stats()
    assert [stats.by_channel(counter)["log"] for counter in ("write_bytes", "read_bytes", "meta_ops")] == [200, 20, 6]


def test_a_path_rule_sees_a_file_that_came_through_exec_or_a_symbolic_link(box, daemon):
    top = mount_point(box)
    box.run(["weir", "mount", file_stack(box, classifier(rule("log", path=f"{top}/logs/*.log")), "labfs")])
    script = f"""
        cd {top} && mkdir logs && ln -s logs link && ln -s logs/c.log latest
        head -c 1 /dev/zero > logs/a.log
        dd if=/dev/zero of=link/b.log bs=10 count=1
        dd if=/dev/zero of=latest bs=100 count=1
        head -c 10000 /dev/zero > logs/other
    """
    box.run(weir_run("", ["sh", "-ec", script]))
    box.run(native(box, """call("write", call("open", 0, b"latest", os.O_WRONLY, 0), bytes(1000), 1000, 0)"""))
    assert box.daemon_stats().by_channel("write_bytes")["log"] == 1111


REPLACER = """
    import os, select, sys
    print("replacing")
    while not select.select([0], [], [], 0)[0]:
        with open(sys.argv[1] + "/new", "w") as file:
            file.write("whole")
        os.rename(sys.argv[1] + "/new", sys.argv[1] + "/name")
"""

READER = """
    import os, sys
    for _ in range(1500):
        with open(sys.argv[1] + "/name") as file:
            assert file.read() == "whole"
        assert os.stat(sys.argv[1] + "/name").st_size == 5
"""


@pytest.mark.threads
@pytest.mark.parametrize("replacer", ["through the mount", "past the mount"])
@pytest.mark.parametrize("door", ["store", "backing"])
def test_a_name_that_a_rename_replaces_is_never_missing_through_fuse(box, daemon, door, replacer):
    front = mount_point(box)
    behind = {"vfs": True, "backing": str(box.work)}
    passthrough = write_stack(box, "front", f"fs::{front}", [{"type": "passthrough"}], **behind)
    with mounted_in_kernel(box, file_stack(box, size="8MiB", vfs=True) if door == "store" else passthrough, front):
        (front / "name").write_text("whole")
        command = [*python(REPLACER), front]
        if replacer == "past the mount":
            command = weir_run("", command) if door == "store" else [*python(REPLACER), box.work]
        writer = box.start(command)
        assert writer.hear() == "replacing"
        for reader in [box.start([*python(READER), front]) for _ in range(2)]:
            reader.finish()
        writer.finish(stdin="stop\n")
        assert [path.name for path in front.iterdir()] == ["name"]
