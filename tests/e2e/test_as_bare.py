"""A governed program behaves as it does bare: with an older glibc, with bad arguments, and towards a file server."""

import errno
import os
import re
import select
import shutil
import signal
import sys
import time
from collections import defaultdict
from pathlib import Path

import pytest

from harness.bypass import require_filter
from harness.commands import arguments, python, weir_run
from harness.sandbox import PROGRAM_SOURCES
from harness.stores import file_stack, mount_point
from harness.timing import AT_ONCE, wait_until
from harness.units import KIB

OLDEST_GLIBC = (2, 17)
SYMBOL = re.compile(r"^ *\d+: (\w+) +\w+ (\w+) +\w+ +\w+ +(\w+) ([^@ ]+)(@*)(\S*)", re.MULTILINE)


@pytest.fixture
def interposer(box):
    [path] = box.prefix.glob("lib*/**/libweir_intercept.so")
    return path


def symbols_of(box, library):
    """Each symbol's address, type, section, name, one @ or two, and version."""
    return SYMBOL.findall(box.run(["readelf", "--wide", "--dyn-syms", library]).stdout)


def functions_of(box, library):
    """For each name, the address of each version. The default version begins with @@."""
    functions = defaultdict(dict)
    for address, kind, section, name, mark, version in symbols_of(box, library):
        if section != "UND" and kind.endswith("FUNC"):
            functions[name][mark + version] = address
    return functions


def test_each_version_of_a_function_behaves_as_in_glibc(box):
    (box.work / "script").write_text("exit 0\n")
    (box.work / "script").chmod(0o755)
    box.require("old_versions")
    bare = box.run("old_versions").stdout
    assert all(first != present for _, first, present in map(str.split, bare.splitlines()))
    assert box.govern("old_versions").stdout == bare


def test_every_wrapped_function_whose_versions_differ_is_wrapped_in_each(box, interposer):
    [libc] = set(re.findall(r"/\S*/libc\.so\.6", Path("/proc/self/maps").read_text()))
    theirs, ours = functions_of(box, libc), functions_of(box, interposer)
    changed = [name for name in ours if len(set(theirs[name].values())) > 1]
    assert "glob" in changed
    assert {name: set(ours[name]) for name in changed} == {name: set(theirs[name]) for name in changed}
    assert [name for name in ours if name not in changed and set(ours[name]) != {""}] == []


def test_the_interposer_needs_nothing_that_an_old_glibc_lacks(box, interposer):
    needed = {name: version for _, _, section, name, _, version in symbols_of(box, interposer) if section == "UND"}
    versions = {name: tuple(map(int, re.findall(r"\d+", version))) for name, version in needed.items()}
    assert versions["memcpy"] > (2, 0)
    assert {name: version for name, version in versions.items() if version > OLDEST_GLIBC} == {}


def test_a_bad_pointer_gives_efault(box):
    box.file("data", KIB)
    command = [sys.executable, "-I", PROGRAM_SOURCES / "bad_pointers.py", "data", "copy"]
    bare = box.run(command).stdout
    assert {line.split(": ")[-1] for line in bare.splitlines()} == {"EFAULT"}
    # So low a limit that the calls take the long way.
    assert box.govern(command, "--limit 100K --iops 2000").stdout == bare


def test_a_pointer_beyond_a_lowered_break_gives_efault(box):
    source = """
        #include <errno.h>
        #include <unistd.h>
        int main(void) {
          char* path = (char*)sbrk(1 << 16) + (1 << 15);
          *path = '.';
          if (access(path, F_OK) != 0) return 1;
          sbrk(-(1 << 16));
          return access(path, F_OK) != -1 || errno != EFAULT;
        }
    """
    box.run("gcc -x c - -o lower", stdin=source)
    box.govern("./lower")


def test_a_read_in_a_store_touches_only_what_it_fills_and_stops_where_its_buffer_does(box):
    reader = python(f"""
        import ctypes, mmap, os
        libc, page = ctypes.CDLL(None), mmap.PAGESIZE
        file = os.open("{mount_point(box)}/data", os.O_CREAT | os.O_RDWR)
        os.pwrite(file, bytes(3 * page), 0)
        room = mmap.mmap(-1, 200 * page, mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(room))
        resident = ctypes.create_string_buffer(200)
        assert os.preadv(file, [room], 0) == 3 * page
        libc.mincore(ctypes.c_void_p(start), len(room), resident)
        libc.mprotect(ctypes.c_void_p(start + page), page, 0)
        print(sum(resident.raw), libc.read(file, ctypes.c_void_p(start), 3 * page) / page, os.lseek(file, 0, 1) / page)
    """)
    assert box.run(weir_run(["--stack", file_stack(box)], reader)).stdout == "3 1.0 1.0\n"


def test_a_bad_pointer_gives_efault_in_a_store(box):
    script = f'echo some text to read >"$0" && exec {sys.executable} -I {PROGRAM_SOURCES}/bad_pointers.py "$0"'
    outcome = box.run(weir_run(["--stack", file_stack(box)], ["sh", "-c", script, mount_point(box) / "data"]))
    assert outcome.stdout
    assert [line for line in outcome.stdout.splitlines() if not line.endswith("EFAULT")] == []


STDIO_WRITER = """
    import ctypes, errno, sys
    libc = ctypes.CDLL(None, use_errno=True)
    libc.fopen.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(libc.fopen(b"{path}", b"w"))
    print("opened")
    sys.stdin.readline()
    for size in 1, 1 << 16:
        ctypes.set_errno(errno.EDOM)
        has_failed = libc.fwrite(bytes(size), 1, size, stream) < size or libc.fflush(stream) != 0
        print(has_failed, libc.ferror(stream), errno.errorcode[ctypes.get_errno()])
        libc.clearerr(stream)
"""


def test_stdio_reports_the_kernels_errno(box):
    writer = arguments("sh -c", ['trap "" XFSZ; ulimit -f 0; exec "$@"', "sh"], python(STDIO_WRITER.format(path="out")))
    assert box.govern(writer, stdin="\n").stdout == "opened\n" + "True 1 EFBIG\n" * 2


def test_stdio_reports_a_modules_errno(box):
    refusal = {"type": "fault", "op": "write", "error": "ENOSPC"}
    outcome = box.through([refusal], python(STDIO_WRITER.format(path="out")), stdin="\n")
    assert outcome.stdout == "opened\n" + "True 1 ENOSPC\n" * 2


def test_posix_fallocate_returns_a_modules_errno(box):
    stack = box.stack({"type": "fault", "op": "meta", "error": "ENOSPC"})
    with open(box.work / "out", "w") as out:
        allocator = python(f"import ctypes; print(ctypes.CDLL(None).posix_fallocate({out.fileno()}, 0, 1))")
        process = box.start(weir_run(["--stack", stack], allocator), pass_fds=[out.fileno()])
    assert process.finish().stdout == f"{errno.ENOSPC}\n"


def test_stdio_reports_that_a_stores_daemon_has_gone(box, daemon):
    box.run(["weir", "mount", file_stack(box)])
    writer = python(STDIO_WRITER.format(path=mount_point(box) / "out"))
    process = box.start(weir_run("", writer), env={"WEIR_TIMEOUT": "500ms"})
    assert process.hear() == "opened"
    daemon.kill()
    wait_until(lambda: daemon.poll() is not None, "the daemon has ended")
    assert process.finish(stdin="\n").stdout == "True 1 ENOTCONN\n" * 2


def calls_of(box, names, options, command):
    """The lines of strace for `weir run` and all that it starts, the supervisor too."""
    box.require("strace")
    log = box.root / "strace.log"
    box.run(arguments(["strace", "-f", "-qq", "-y", "-o", log, f"--trace={names}"], weir_run(options, command)))
    return log.read_text().splitlines()


@pytest.mark.parametrize("options", ["", "--write-back", "--intercept seccomp", "--depth 1"])
def test_throttled_calls_ask_the_files_server_for_nothing(box, options):
    if "seccomp" in options:
        require_filter(box)
    box.file("data", 512 * KIB)
    lines = calls_of(box, "%%stat", f"--limit 2M {options}", "dd if=data of=copy bs=2K status=none")
    # The supervisor names a file by its number in /proc/PID/fd.
    on_files = [line for line in lines if re.search(r'/work/(data|copy)|/fd>, "[01]"', line)]
    assert on_files
    assert len([line for line in on_files if "AT_STATX_DONT_SYNC" not in line]) <= 2
    assert [line for line in on_files if re.search(r"statx\([^{]*TIME", line)] == []


def test_throttled_opens_look_no_name_up_again(box):
    for name in range(20):
        box.file(f"deep/down/{name}", 1)
    lines = calls_of(box, "readlink", "--meta 100", ["sha256sum", *(box.work / f"deep/down/{n}" for n in range(20))])
    names = [re.search(r'readlink\("([^"]*)', line)[1] for line in lines if f'("{box.work}/deep' in line]
    assert set(names) == {f"{box.work}/deep", f"{box.work}/deep/down"}
    assert len(names) < 10


def test_the_supervisor_takes_no_copy_of_a_descriptor_for_a_small_copy_to_a_server(box):
    """Closing it would flush the file. Like NFS and FUSE, tmpfs has no device number of its own."""
    require_filter(box)
    box.file("data", 64 * KIB)
    copier = python("""
        import os, tempfile
        data, copy = os.open("data", os.O_RDONLY), tempfile.TemporaryFile(dir="/dev/shm")
        while os.sendfile(copy.fileno(), data, None, 4096):
            pass
    """)
    lines = calls_of(box, "pidfd_getfd", "--limit 1T --intercept seccomp", copier)
    assert [line for line in lines if "/dev/shm" in line] == []
    assert box.govern(copier, "--limit 1T --intercept seccomp").stats.moved == (64 * KIB, 0)


@pytest.mark.parametrize("library", ["libc.so.6", "./empty.so"])
@pytest.mark.parametrize("beside", ["unload", "fork"])
def test_a_library_can_be_loaded_while_another_thread_unloads_or_forks(box, beside, library):
    box.run("gcc -shared -x c /dev/null -o empty.so")
    parts = [shutil.copy(box.work / "empty.so", box.work / f"part{number}.so") for number in range(20)]
    box.run(["gcc", "-shared", "-Wl,--no-as-needed", *parts, "-o", "many.so"])
    # What the loader frees is written over at once.
    poison = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"}
    assert box.run(weir_run("--limit 1T", ["loading", beside, library]), env=poison).stderr == ""


def test_signals_that_a_traced_program_ignores_neither_fail_a_wait_nor_keep_it_from_ending(box):
    require_filter(box)
    box.file("data", 256 * KIB)
    process = box.start(weir_run("--read 1M --path .", "waiting-static poll"))
    pid = int(process.hear())
    while not select.select([process.stdout], [], [], 0.02)[0]:
        os.kill(pid, signal.SIGCHLD)
        assert time.monotonic() - process.started < AT_ONCE
    assert process.finish(stdin="\n").stdout == "0\n"


@pytest.mark.parametrize("case", ["read", "read_with_handler"])
def test_ctrl_z_stops_a_filtered_program_while_another_thread_waits(box, case):
    require_filter(box)
    box.file("data", 256 * KIB)
    # A group that is a whole session is an orphan, for which the kernel drops a SIGTSTP.
    terminal = python("""
        import os, signal, subprocess, sys, time
        job = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, preexec_fn=os.setpgrp)
        try:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.alarm(15)
            job.stdout.readline()
            time.sleep(0.3)
            os.killpg(job.pid, signal.SIGTSTP)
            print(os.WSTOPSIG(os.waitpid(job.pid, os.WUNTRACED)[1]))
        finally:
            job.kill()
    """)
    outcome = box.run(arguments(terminal, weir_run("--read 1K", ["waiting-static", case])))
    assert outcome.stdout == f"{signal.SIGTSTP:d}\n"
