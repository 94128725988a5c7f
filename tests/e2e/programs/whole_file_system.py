"""Things that programs expect of any file system. `whole_file_system.py CASE` checks one in the working directory."""

import ctypes
import errno
import fcntl
import mmap
import os
import resource
import select
import shutil
import socket
import sqlite3
import stat
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)
TOP = Path.cwd()
FICLONE = 0x40049409
IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE = 2, 4, 8, 64, 128, 256, 512


def output_of(*command, **keywords):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, timeout=50, **keywords).stdout


def error_of(call, *words):
    try:
        call(*words)
    except OSError as error:
        return error.errno
    return 0


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def script(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    os.chmod(path, 0o755)


def renamed_working_directory():
    os.makedirs("old/inner")
    os.chdir("old/inner")
    os.rename(TOP / "old", TOP / "new")
    os.makedirs(TOP / "old/inner")
    Path("here").write_text("")
    output_of("touch", "child")
    assert sorted(os.listdir(TOP / "new/inner")) == ["child", "here"]
    assert os.listdir(TOP / "old/inner") == []
    assert os.getcwd() == os.readlink("/proc/self/cwd") == output_of("pwd", "-P").strip() == f"{TOP}/new/inner"
    assert os.path.realpath("here") == f"{TOP}/new/inner/here"


def removed_working_directory():
    os.mkdir("gone")
    os.chdir("gone")
    os.rmdir(TOP / "gone")
    os.mkdir(TOP / "gone")
    assert error_of(Path("here").write_text, "") == error_of(os.getcwd) == errno.ENOENT
    assert os.listdir(TOP / "gone") == []


def descriptors_in_proc():
    Path("first").write_text("0123456789")
    descriptor = os.open("first", os.O_RDONLY)
    os.read(descriptor, 4)
    os.rename("first", "second")
    assert os.readlink(f"/proc/self/fd/{descriptor}") == f"{TOP}/second"
    assert Path(f"/proc/self/fd/{descriptor}").read_text() == "0123456789"
    assert os.stat(f"/dev/fd/{descriptor}").st_ino == os.stat("second").st_ino
    assert os.read(descriptor, 2) == b"45"


def positions_in_proc():
    Path("file").write_text("0123456789")
    descriptor = os.open("file", os.O_RDONLY)
    os.read(descriptor, 4)
    os.unlink("file")
    assert Path(f"/proc/self/fdinfo/{descriptor}").read_text().split()[:2] == ["pos:", "4"]
    assert os.readlink(f"/proc/self/fd/{descriptor}") == f"{TOP}/file (deleted)"
    assert os.read(descriptor, 2) == b"45"


def spawn_actions():
    os.mkdir("inner")
    Path("input").write_text("in\n")
    kept = os.open("errors", os.O_WRONLY | os.O_CREAT)
    actions = [
        (os.POSIX_SPAWN_OPEN, 0, "input", os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, f"{TOP}/inner/output", os.O_WRONLY | os.O_CREAT, 0o600),
        (os.POSIX_SPAWN_DUP2, kept, 2),
    ]
    os.waitpid(os.posix_spawnp("sh", ["sh", "-c", "cat; echo wrong >&2"], os.environ, file_actions=actions), 0)
    os.write(kept, b"after\n")
    assert (Path("inner/output").read_text(), Path("errors").read_text()) == ("in\n", "wrong\nafter\n")
    missing = [(os.POSIX_SPAWN_OPEN, 0, "missing", os.O_RDONLY, 0)]
    assert error_of(lambda: os.posix_spawnp("true", ["true"], os.environ, file_actions=missing)) == errno.ENOENT


def spawn_actions_on_every_descriptor():
    shutil.copy("/bin/true", "copied")
    for action in lambda number: (os.POSIX_SPAWN_CLOSE, number), lambda number: (os.POSIX_SPAWN_DUP2, 1, number):
        child = os.posix_spawn("./copied", ["true"], os.environ, file_actions=list(map(action, range(3, 30))))
        assert os.waitpid(child, 0)[1] == 0


def search_path():
    script("bin/cat", "#!/bin/sh\necho from the store\n")
    Path("bin/echo").write_text("cannot be run")
    os.environ["PATH"] = f"{TOP}/missing:{TOP}/bin:{os.environ['PATH']}"
    for starter in ["cat"], ["env", "cat"], ["sh", "-c", "cat"], ["bash", "-c", "cat"], ["xargs", "cat"]:
        assert output_of(*starter, input="") == "from the store\n", starter
    assert output_of("env", "echo", "passed over") == "passed over\n"
    ends = os.pipe()
    os.waitpid(os.posix_spawnp("cat", ["cat"], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, ends[1], 1)]), 0)
    assert os.read(ends[0], 99) == b"from the store\n"


def interpreter_in_the_store():
    os.mkdir("bin")
    shutil.copy("/bin/sh", "bin/copied")
    os.symlink("/bin/sh", "bin/linked")
    for name in "copied", "linked":
        script(f"by-{name}", f'#!{TOP}/bin/{name} -e\necho "$0" "$1"\n')
        assert output_of(f"./by-{name}", "word") == f"./by-{name} word\n"
    script("broken", f"#!{TOP}/bin/missing\n")
    assert error_of(output_of, "./broken") == errno.ENOENT


def places_in_a_directory_stream():
    libc.opendir.restype = libc.readdir.restype = ctypes.c_void_p
    libc.telldir.restype = ctypes.c_long
    for number in range(2000):
        Path(f"file{number}").touch()
    stream = ctypes.c_void_p(libc.opendir(b"."))

    def next_name():
        entry = libc.readdir(stream)
        return entry and ctypes.string_at(entry + 19).decode()

    seen = [next_name() for _ in range(1200)]
    place = ctypes.c_long(libc.telldir(stream))
    rest = list(iter(next_name, None))
    for name in set(seen) - {".", ".."}:
        os.unlink(name)
    libc.seekdir(stream, place)
    assert list(iter(next_name, None)) == rest
    assert len({*seen, *rest}) == 2002


def copies():
    Path("source").write_bytes(content := os.urandom(300_000))
    source, target = os.open("source", os.O_RDONLY), os.open("target", os.O_RDWR | os.O_CREAT)
    assert error_of(fcntl.ioctl, target, FICLONE, source) == errno.EOPNOTSUPP
    while os.copy_file_range(source, target, 100_000):
        pass
    assert os.sendfile(target, source, 7, 5) == 5
    assert Path("target").read_bytes() == content + content[7:12]
    assert error_of(os.copy_file_range, target, target, 10, 0, 5) == errno.EINVAL
    assert error_of(os.copy_file_range, target, source, 10, 0, 0) == errno.EBADF
    output_of("cp", "source", "copy")
    assert Path("copy").read_bytes() == content


def far_times():
    Path("file").touch()
    for seconds in -(2**31), 2**33 + 10**9, 2**34 - 2**31 - 1:
        os.utime("file", ns=(5, seconds * 10**9))
        assert (os.stat("file").st_atime_ns, os.stat("file").st_mtime_ns) == (5, seconds * 10**9)
    assert error_of(os.utime, "file", (0, 2**40)) == errno.EINVAL


def locks_in_order_of_arrival():
    waiter = "import fcntl; f = open('lock', 'a'); print(flush=True); fcntl.lockf(f, fcntl.LOCK_EX); f.write('{}')"
    with open("lock", "w") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        waiters = []
        for name in "abcde":
            waiters.append(subprocess.Popen([sys.executable, "-c", waiter.format(name) + "; f.flush()"], stdout=-1))
            waiters[-1].stdout.readline()
            await_lock_wait(waiters[-1].pid)
        switches = [switches_of(each.pid) for each in waiters]
        time.sleep(0.3)
        assert [switches_of(each.pid) for each in waiters] == switches, "a waiter polls"
        waiters[1].kill()
        waiters[1].wait(50)
    assert [each.wait(50) for each in waiters] == [0, -9, 0, 0, 0]
    assert Path("lock").read_text() == "acde"


def switches_of(pid):
    return Path(f"/proc/{pid}/status").read_text().split("voluntary_ctxt_switches:")[1]


def await_lock_wait(pid):
    """Until the process has slept in one and the same wait for a while."""
    earlier = None
    while (now := switches_of(pid)) != earlier or Path(f"/proc/{pid}/stat").read_text().split()[2] != "S":
        earlier = now
        time.sleep(0.1)


def locks_end_with_close():
    for _ in range(2000):
        with open("lock", "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    probe = [sys.executable, "-c", "import fcntl; fcntl.lockf(open('lock', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"]
    with open("lock", "a") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert subprocess.call(probe, stderr=subprocess.DEVNULL) == 1
        Path("lock").read_text()
        assert subprocess.call(probe) == 0


def locks_end_with_their_holders():
    output_of("sh", "-c", "for _ in $(seq 250); do flock lock sh -c 'echo >>count' & done; wait")
    assert Path("count").read_text() == "\n" * 250


def fork_with_no_spare_descriptor():
    Path("file").write_text("0123")
    assert Path("file").read_text() == "0123"
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 200))
    descriptors = []
    while error_of(lambda: descriptors.append(os.open("file", os.O_RDONLY))) != errno.EMFILE:
        pass
    if os.fork() == 0:
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        os._exit(sum(os.read(each, 2) != b"01" for each in descriptors))
    assert os.wait()[1] == 0
    assert {os.read(each, 2) for each in descriptors} == {b"23"}


def any_descriptor_number():
    Path("file").write_text("\n")
    output_of("bash", "-ec", "for _ in {1..40}; do read <file; done; exec 56>out; echo text >&56")
    assert Path("out").read_text() == "text\n"


def open_mode_outlasts_the_files():
    os.chmod(".", 0o777)
    os.setuid(1)
    writer = os.open("file", os.O_RDWR | os.O_CREAT, 0o444)
    os.write(writer, b"aa")
    with open("file", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        assert mapped[:] == b"aa"
        os.pwrite(writer, b"Z", 0)
        assert mapped[:] == b"Za"
    assert stat.S_IMODE(os.fstat(writer).st_mode) == 0o444
    assert error_of(os.open, "file", os.O_RDWR) == errno.EACCES


def move_mount_onto(path):
    fsopen, fsconfig, fsmount, create, empty_source = 430, 431, 432, 6, 4
    context = libc.syscall(fsopen, b"tmpfs", 0)
    assert libc.syscall(fsconfig, context, create, None, None, 0) == 0
    detached = libc.syscall(fsmount, context, 0, 0)
    assert libc.move_mount(detached, b"", -100, path.encode(), empty_source) == 0
    os.close(detached)
    os.close(context)


def mount_inside_by_the_newer_calls():
    mount_inside(move_mount_onto)


def mount_inside(mount=lambda path: output_of("mount", "-t", "tmpfs", "none", path)):
    os.mkdir("inner")
    Path("inner/hidden").touch()
    assert Path("inner/hidden").exists()
    mount("inner")
    try:
        Path("inner/above").touch()
        assert (os.listdir("inner"), Path("inner/hidden").exists()) == (["above"], False)
        assert output_of("sh", "-c", "cd inner; touch more; ls") == "above\nmore\n"
    finally:
        output_of("umount", "inner")
    assert os.listdir("inner") == ["hidden"]


def python_environment():
    output_of(sys.executable, "-m", "venv", "venv")
    os.environ["PATH"] = f"{TOP}/venv/bin:{os.environ['PATH']}"
    assert f" from {TOP}/venv/" in output_of("env", "pip", "--version")


def shared_library():
    Path("library.c").write_text("int answer(void) { return 42; }")
    Path("user.c").write_text("int answer(void); int main(void) { return answer(); }")
    output_of("gcc", "-shared", "-fPIC", "library.c", "-o", "libanswer.so")
    output_of("gcc", "user.c", "-L.", "-lanswer", "-Wl,-rpath,$ORIGIN", "-o", "user")
    assert subprocess.call("./user") == ctypes.CDLL("./libanswer.so").answer() == 42


def static_program():
    Path("static.c").write_text('int main(void) { return rename("before", "after"); }')
    output_of("gcc", "-w", "-static", "-include", "stdio.h", "static.c", "-o", "static")
    Path("before").write_text("text")
    assert Path("before").read_text() == "text"
    output_of("./static")
    assert (Path("before").exists(), Path("after").read_text()) == (False, "text")


def write_ahead_log():
    adder = """import sqlite3; base = sqlite3.connect('base', timeout=50, isolation_level=None)
for _ in range(100): base.execute('update counter set value = value + 1')"""
    base = sqlite3.connect("base", isolation_level=None)
    assert base.execute("pragma journal_mode = wal").fetchone() == ("wal",)
    base.execute("create table counter as select 0 as value")
    adders = [subprocess.Popen([sys.executable, "-c", adder]) for _ in range(3)]
    assert [each.wait(50) for each in adders] == [0] * 3
    assert base.execute("select value from counter").fetchone() == (300,)
    assert base.execute("pragma integrity_check").fetchone() == ("ok",)


def shared_mapping():
    Path("file").write_bytes(b"-" * 8192)
    reader, writer = os.open("file", os.O_RDONLY), os.open("file", os.O_RDWR)
    assert os.pread(reader, 2, 0) == b"--"
    with open("file", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] = ord("m")
        assert os.pread(reader, 2, 0) == b"m-"
        os.pwrite(writer, b"w", 1)
        assert mapped[:2] == b"mw"
    assert Path("file").read_bytes()[:3] == b"mw-"


def sockets_and_pipes():
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("socket")
        server.listen()
        client.connect(f"{TOP}/socket")
        Path("sent").write_text("0123")
        sent = os.open("sent", os.O_RDONLY)
        os.read(sent, 1)
        socket.send_fds(client, [b"-"], [sent])
        assert os.read(socket.recv_fds(server.accept()[0], 1, 1)[1][0], 2) + os.read(sent, 9) == b"123"
    assert stat.S_ISSOCK(os.stat("socket").st_mode)
    os.mkfifo("pipe")
    with subprocess.Popen(["sh", "-c", "echo through >pipe"]):
        assert Path("pipe").read_text() == "through\n"


def watched_directory():
    os.mkdir("watched")
    early = os.open("watched/early", os.O_WRONLY | os.O_CREAT)
    watcher = checked(libc.inotify_init())
    checked(libc.inotify_add_watch(watcher, b"watched", 0x3CE))
    os.write(early, b"-")
    output_of("sh", "-c", "cd watched; echo >a; chmod 600 a; mv a b; rm b")
    events = []
    while select.select([watcher], [], [], 0)[0]:
        data = os.read(watcher, 4096)
        while data:
            _, mask, _, size = struct.unpack_from("iIII", data)
            events.append((data[16 : 16 + size].rstrip(b"\0").decode(), mask))
            data = data[16 + size :]
    of_a = [("a", mask) for mask in (IN_CREATE, IN_MODIFY, IN_CLOSE_WRITE, IN_ATTRIB, IN_MOVED_FROM)]
    assert events == [("early", IN_MODIFY), *of_a, ("b", IN_MOVED_TO), ("b", IN_DELETE)], events


def asynchronous_io():
    Path("writer.c").write_text("""#include <aio.h>
        #include <fcntl.h>
        int main(void) {
          struct aiocb write = {.aio_fildes = open("file", O_CREAT | O_RDWR, 0600), .aio_buf = "text", .aio_nbytes = 4};
          const struct aiocb* list = &write;
          return aio_write(&write) != 0 || aio_suspend(&list, 1, 0) != 0 || aio_return(&write) != 4;
        }""")
    output_of("sh", "-c", "gcc writer.c -o writer && ./writer")
    assert Path("file").read_text() == "text"


def tree_walk():
    os.makedirs("tree/inner")
    Path("tree/inner/file").touch()
    seen = []
    visit = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)(lambda path: seen.append(path.decode()) or 0)
    checked(libc.nftw(b"tree", visit, 4, 0))
    assert seen == ["tree", "tree/inner", "tree/inner/file"]


def temporary_file():
    with tempfile.TemporaryFile(dir=".") as file:
        file.write(b"text")
        file.flush()
        file.seek(0)
        assert output_of("cat", stdin=file) == "text"
        assert os.listdir() == []


def privileges():
    Path("file").touch()
    for change in "echo >>file", "truncate -s 5 file":
        os.chmod("file", 0o6777)
        output_of("sh", "-c", change, user=1, group=1)
        assert stat.S_IMODE(os.stat("file").st_mode) == 0o777, change
    os.chmod("file", 0o6777)
    assert subprocess.run(["chmod", "a-s", "file"], user=1, stderr=subprocess.DEVNULL).returncode == 1


def long_paths():
    Path("file").touch()
    too_long = "a/" * 2048
    for call in os.rename, os.link:
        assert error_of(call, "file", too_long) == error_of(call, too_long, "file") == errno.ENAMETOOLONG


def refusals():
    """What needs the kernel, where it has no mount."""
    os.mkdir("inner")
    os.mkfifo("pipe")
    watcher = checked(libc.inotify_init())
    assert error_of(lambda: checked(libc.inotify_add_watch(watcher, b"inner", IN_CREATE))) == errno.EOPNOTSUPP
    assert error_of(socket.socket(socket.AF_UNIX).bind, f"{TOP}/socket") == errno.EOPNOTSUPP
    assert error_of(tree_walk) == errno.EOPNOTSUPP
    assert error_of(os.open, "pipe", os.O_RDWR) == errno.ENXIO
    assert error_of(shared_mapping) == errno.ENODEV


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("passed")
