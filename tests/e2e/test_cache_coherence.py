"""The local cache is never wrong: changes through Weir are seen at once, and those of others within the ttl."""

import errno
import json
import os
import random
import shutil
import signal
import stat
import struct
import sys
import textwrap
import time
import zlib
from contextlib import ExitStack

import pytest

from harness.bypass import helpers, require, require_filter
from harness.caching import SETTLING_SECONDS, Cache, backdate, counts_in, over_sshfs
from harness.commands import python, shell, weir_run
from harness.sandbox import PROGRAM_SOURCES
from harness.stats import Stats
from harness.timing import wait_until

WITH_A_THREAD = "import threading, time; threading.Thread(target=time.sleep, args=[60], daemon=True).start()"
FOLDERS = ["a", "b", "c", "a/d", "b/d"]
NAMES = [f"{folder}/{name}" for folder in FOLDERS for name in "pqrstu"] + FOLDERS + ["to-a/p", "to-a/d/q", "e", "e/p"]


@pytest.fixture(params=["local", "sshfs"])
def shared(request, box, cache):
    """The cache, in front of `work` itself or of a network file system that serves it."""
    with ExitStack() as mounts:
        if request.param == "sshfs":
            cache.share = mounts.enter_context(over_sshfs(box, box.work, box.root / "share"))
        yield cache


class Caller:
    """Works in a directory, or in the share of a Cache."""

    def __init__(self, box, place, options=""):
        command = [sys.executable, "-IS", PROGRAM_SOURCES / "file_steps.py"]
        is_cached = isinstance(place, Cache)
        self.process = box.start(place.command([*command, place.share], options) if is_cached else [*command, place])

    def __call__(self, *step):
        self.process.say(json.dumps(step))
        return json.loads(self.process.hear())


def plant(root, chance):
    for folder in FOLDERS:
        (root / folder).mkdir(parents=True)
        for name in "pqrs":
            (root / folder / name).write_bytes(chance.randbytes(chance.choice([0, 100, 5000])))
        (root / folder / "t").symlink_to("p")
    (root / "to-a").symlink_to("a")
    backdate(root)


def any_step(chance, tree, may_change):
    path, other, folder = (f"{tree}/{chance.choice(names)}" for names in (NAMES, NAMES, FOLDERS))
    slot, text = f"{tree}-{chance.randrange(4)}", chance.randbytes(8).hex()
    looks = [
        *([name, path] for name in ("read", "read", "stat", "lstat", "list", "readlink", "realpath", "access")),
        *([name, slot] for name in ("read on", "read all", "fstat")),
        *(["hold", slot, path], ["hold", slot, other]),
    ]
    changes = [
        *(["append", path, text], ["overwrite", path, text], ["overwrite", other, text], ["truncate", path, 50]),
        *(["hold to write", path], ["write on", text], ["lock", slot], ["chmod", path, 0o755], ["link", path, other]),
        *(["unlink", path], ["rename", path, other], ["rename", folder, f"{tree}/e"], ["rmdir", path]),
        *(["symlink", chance.choice(["p", "d", "../a/q"]), path], ["mkdir", path]),
    ]
    return chance.choice(changes if may_change and chance.random() < 0.25 else looks)


def test_random_calls_of_three_runs_agree_with_a_bare_directory(box, shared):
    """Each seed has a tree of its own. FIRST_SEED chooses others."""
    first_seed = int(os.environ.get("FIRST_SEED", "0"))
    chances = {seed: random.Random(seed) for seed in range(first_seed, first_seed + 10)}
    for seed, chance in chances.items():
        plant(box.work / f"cached/{seed}", chance)
        shutil.copytree(box.work / f"cached/{seed}", box.work / f"bare/{seed}", symlinks=True)
    # sshfs gives each name of a file its own attributes, and shows a removed file while it is open.
    left_out = () if shared.share == box.work else ("link", "hold", "hold to write")
    bare_root, shared.share = shared.share / "bare", shared.share / "cached"
    pairs = [
        (
            Caller(box, shared, f"--cache-ttl forever --intercept {way} --stats {box.root}/{run}.json"),
            Caller(box, bare_root),
        )
        for run, way in enumerate(["auto", "auto", "seccomp"])
    ]

    history = {seed: [] for seed in chances}
    for pause in 0, SETTLING_SECONDS, SETTLING_SECONDS:
        time.sleep(pause)
        for seed, chance in chances.items():
            for count in range(240):
                step, run = any_step(chance, seed, may_change=count > 130), chance.randrange(len(pairs))
                cached, bare = pairs[run]
                # The copy of a file that another process has removed keeps the contents that it had.
                if step[0] in left_out or bare("is removed", step[1]) is True:
                    continue
                history[seed].append((run, *step))
                assert cached(*step) == bare(*step), f"seed {seed}, after {history[seed]}"
    for run, (cached, _) in enumerate(pairs):
        assert cached.process.finish().warnings == []
        assert counts_in(Stats((box.root / f"{run}.json").read_text()))["hits"] > 100


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
def test_an_open_file_stays_itself_when_another_run_renames_or_replaces_it(box, shared, options):
    (box.work / "logs").mkdir()
    for name in "logs/rotated", "replaced", "other":
        (box.work / name).write_text(name)
    backdate(box.work)
    holder, changer, bare = Caller(box, shared, options), Caller(box, shared), Caller(box, shared.share)
    for name in "logs/rotated", "replaced":
        holder("hold", name, name)
    assert shared.usage()["files"] == 2
    identity = holder("identity", "replaced")
    changer("rename", "logs/rotated", "logs/older")
    changer("append", "logs/rotated", "a new file")
    changer("rename", "logs", "archive")
    changer("append", "archive/older", " and more")
    changer("rename", "other", "replaced")
    assert holder("read all", "logs/rotated") == bare("read", "archive/older") == zlib.crc32(b"logs/rotated and more")
    assert holder("read all", "replaced") == zlib.crc32(b"replaced")
    identity[stat.ST_NLINK] = 0
    assert holder("identity", "replaced") == identity


CHANGES_OF_OTHERS = {
    "rewritten": (lambda root: (root / "file").write_text("fresh"), ["read", "file"]),
    "replaced": (lambda root: (root / "other").rename(root / "replaced"), ["read", "replaced"]),
    "removed": (lambda root: (root / "gone").unlink(), ["stat", "gone"]),
    "made": (lambda root: (root / "new").touch(), ["stat", "new"]),
    "listed": (lambda root: (root / "more").touch(), ["list", "."]),
    "relinked": (lambda root: ((root / "link").unlink(), (root / "link").symlink_to("b")), ["readlink", "link"]),
    "grown while open": (lambda root: (root / "open").write_text("older and more"), ["read all", "open"]),
}


def test_changes_of_others_are_seen_within_the_ttl(box, shared):
    for name in "file", "replaced", "gone", "open":
        (box.work / name).write_text("older")
    (box.work / "other").write_text("another")
    (box.work / "link").symlink_to("a")
    backdate(box.work)
    cached = Caller(box, shared, "--cache-ttl 1s")
    bare = Caller(box, box.work)
    for caller in cached, bare:
        caller("hold", "open", "open")
    before = [cached(*look) for _, look in CHANGES_OF_OTHERS.values()]
    assert shared.usage()["files"] == 3
    for change, _ in CHANGES_OF_OTHERS.values():
        change(box.work)
    time.sleep(1.1)
    for (name, (_, look)), earlier in zip(CHANGES_OF_OTHERS.items(), before, strict=True):
        assert cached(*look) == bare(*look) != earlier, name


def test_an_expired_copy_is_renewed_and_not_fetched_again(box, shared):
    box.file("file", 1000)
    backdate(box.work)
    counts = shared.run(shell(f"cd {shared.share}; cat file; sleep 0.3; cat file"), "--cache-ttl 100ms").counts
    assert (counts["fetched_bytes"], counts["saved_bytes"]) == (1000, 1000)


def test_a_file_that_is_new_or_open_for_writing_is_not_copied(box, cache):
    box.file("written", 1000)
    backdate(box.work)
    box.file("new", 1000)
    cache.run(shell(f"exec 3>> written; sleep {SETTLING_SECONDS}; cat written new"))
    assert cache.usage()["files"] == 0


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
def test_tail_follows_a_file_that_it_opened_as_a_copy(box, shared, options):
    (box.work / "log").write_text("first\n")
    backdate(box.work)
    log = shared.share / "log"
    tail = box.start(shared.command(["tail", "-f", "-s", "0.05", log], f"--cache-ttl 1s {options}"))
    assert (tail.hear(), shared.copy_of("log").exists()) == ("first", True)
    box.run(shell(f"echo from another machine >> {log}"))
    assert tail.hear() == "from another machine"
    box.run(shared.command(shell(f"echo from a run >> {log}")))
    assert tail.hear() == "from a run"


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_loses_no_row_and_readers_see_each_commit(box, cache, journal):
    box.require("sqlite3")
    box.run(["sqlite3", "shop.db", f"pragma journal_mode={journal}; create table rows(id)"])
    backdate(box.work)
    cache.manage("fill", box.work)
    program = """
        import sqlite3, sys
        database = sqlite3.connect(sys.argv[1], uri=True, timeout=60, isolation_level=None)
        for line in sys.stdin:
            print(database.execute(line).fetchall())
    """
    reader = box.start(cache.command([*python(program), "file:shop.db?mode=ro"]))
    reader.say("select count(*) from rows")
    assert reader.hear() == "[(0,)]"
    writers = [box.start(cache.command([*python(program), "shop.db"])) for _ in range(3)]
    for writer in writers:
        writer.say("pragma synchronous=off" + "\ninsert into rows values (1)" * 40)
    for writer in writers:
        writer.finish()
    # A lock takes the descriptor to the source, so even a writer outside Weir is seen at once.
    box.run(["sqlite3", "shop.db", "insert into rows values (2)"])
    assert reader.finish(stdin="select count(*) from rows\npragma integrity_check\n").stdout == "[(121,)]\n[('ok',)]\n"


def test_git_works_in_a_cached_repository(box, shared):
    box.require("git")
    for number in range(20):
        (box.work / f"file{number}").write_text(f"{number}\n")
    start = "git() { command git -c user.name=a -c user.email=a -c safe.directory='*' \"$@\"; }; set -e"
    box.run(shell(f"{start}; git init -qb main; git add .; git commit -qm first"))
    backdate(box.work)
    shared.manage("fill", shared.share)
    steps = {
        "git status --short; git log --format=%s": "first\n",
        "echo x >> file1; echo 7 > file2; rm file3; git status --short": " M file1\n M file2\n D file3\n",
        "git checkout -qb side; git commit -qam second; git checkout -q main; cat file1 file2 file3": "1\n2\n3\n",
        "git merge -q side; git gc -q; git fsck; git status --short; git log --format=%s": "second\nfirst\n",
    }
    for script, expected in steps.items():
        outcome = shared.run(shell(f"{start}; cd {shared.share}; {script}"), "--cache-ttl forever")
        assert (outcome.stdout, outcome.stderr) == (expected, "")


def test_a_lock_is_taken_on_the_source(box, cache):
    box.file("file", 10)
    backdate(box.work)
    program = "import fcntl; file = open('file'); fcntl.flock(file, fcntl.LOCK_EX); print(); input()"
    for options in "", "--intercept seccomp":
        holder = box.start(cache.command(python(program), options))
        holder.hear()
        assert cache.copy_of("file").exists()
        box.run("flock --nonblock file true", status=1)
        holder.finish(stdin="\n")


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
def test_a_shared_mapping_shows_the_runs_own_write(box, cache, options):
    (box.work / "file").write_text("older")
    backdate(box.work)
    program = """
        import mmap, os
        view = mmap.mmap(os.open("file", os.O_RDONLY), 0, prot=mmap.PROT_READ)
        print(view[:])
        os.write(os.open("file", os.O_WRONLY), b"newer")
        print(view[:])
    """
    outcome = cache.run(python(program), options)
    assert (outcome.stdout, outcome.counts["fetched_bytes"]) == ("b'older'\nb'newer'\n", 5)


def test_any_number_of_shared_mappings_follow_their_files(box, cache):
    for number in range(1300):
        (box.work / str(number)).write_text("older")
    backdate(box.work)
    program = """
        import mmap, os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
        def view_of(name):
            with open(name) as file:
                return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        for number in range(1300):
            view_of(str(number)).close()
        views = [view_of(str(number)) for number in range(1300)]
        print(open("/proc/self/maps").read().count(".weir-copies") > 700)
        for number in 0, 600, 1299:
            os.write(os.open(str(number), os.O_WRONLY), b"newer")
            print(views[number][:].decode())
    """
    assert cache.run(python(program)).stdout.split() == ["True", "newer", "newer", "newer"]


@pytest.mark.parametrize("program", ["bypass", "bypass-static"])
def test_a_file_that_is_registered_with_a_ring_shows_the_runs_own_write(box, cache, program):
    require(box, "io_uring")
    (box.work / "data").write_text("older")
    backdate(box.work)
    assert cache.run([program, "registered-and-changed"]).counts["fetched_bytes"] == 5


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
def test_a_fork_does_not_disturb_the_reads_of_other_threads(box, shared, options):
    for name, first in ("a", 1000), ("b", 2000):
        (box.work / name).write_bytes(struct.pack("30I", *range(first, first + 30)))
    backdate(box.work)
    outcome = shared.run(["forking_reader", shared.share / "a", shared.share / "b"], options)
    assert outcome.counts["saved_bytes"] > 0


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
@pytest.mark.parametrize("use", ["read", "fork", "seek", "ring", "reuse", "spin"])
def test_a_lock_does_not_disturb_the_threads_that_share_its_descriptor(box, cache, use, options):
    if use == "ring":
        require(box, "io_uring")
    # If each lock had to wait out a spinning thread's second, half of these would outlast the command's timeout.
    names = [str(number) for number in range(200)]
    for name in names:
        (box.work / name).write_bytes(struct.pack("64I", *range(64)))
    backdate(box.work)
    # Changes are kept by their hash, so now and then one file's lock sends another file to the source. If the hash is a
    # directory's, it sends all that are not cached yet.
    cache.run(["cat", *names])
    assert cache.run(["sharing_readers", use, *names], options).counts["saved_bytes"] >= 160 * 256


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
@pytest.mark.parametrize("send", ["os.sendfile(pipe, file, None, 1 << 20)", "os.splice(file, pipe, 1 << 20)"])
@pytest.mark.parametrize("limits", ["", "prlimit --fsize=100000000"], ids=["plain", "limited"])
def test_a_lock_beside_a_blocked_send_repeats_nothing(box, cache, options, send, limits):
    data = box.file("file", 200_000).read_bytes()
    backdate(box.work)
    program = f"""
        import fcntl, os, threading, time, zlib
        file = os.open("file", os.O_RDONLY)
        reading, pipe = os.pipe()
        filler = os.write(pipe, bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)))
        def send():
            while {send}: pass
            os.close(pipe)
        threading.Thread(target=send).start()
        time.sleep(0.1)
        os.rename("file", "renamed")
        fcntl.flock(file, fcntl.LOCK_SH)
        print(zlib.crc32(open(reading, "rb").read()[filler:]))
    """
    outcome = cache.run([*limits.split(), *python(program)], options)
    assert (int(outcome.stdout), outcome.counts["fetched_bytes"]) == (zlib.crc32(data), len(data))


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
@pytest.mark.parametrize("threads", [0, 1])
def test_seeks_reads_and_duplicates_of_a_copy_behave_as_without_a_cache(box, cache, options, threads):
    box.file("file", 10)
    backdate(box.work)
    program = f"""
        import os, random, threading, time
        for _ in range({threads}):
            threading.Thread(target=time.sleep, args=[60], daemon=True).start()
        files, choose = [os.open("file", os.O_RDONLY)], random.Random(1).choice
        for step in range(400):
            if step in (200, 300):
                files.append(os.dup(files[0]) if step == 200 else os.dup2(files[0], 50))
            try:
                print(os.lseek(choose(files), choose([-11, -1, 0, 0, 3, 10, 12]), choose([0, 1, 2, os.SEEK_HOLE, 9])))
            except OSError as error:
                print(error.errno)
            print(os.read(choose(files), choose([0, 1, 20])))
    """
    outcome = cache.run(python(program), options)
    assert (outcome.stdout, outcome.counts["fetched_bytes"]) == (box.run(python(program)).stdout, 10)


def test_a_program_whose_own_filter_forbids_seeks_sends_its_file(box, cache):
    (box.work / "data").write_text("text")
    backdate(box.work)
    assert cache.run("cat data").counts["fetched_bytes"] == 4
    assert cache.run(shell("hardened kill lseek bypass send <data")).stdout == "text"


def test_a_program_that_was_filtered_before_it_had_a_cache_reads_the_source_and_says_so(box, cache):
    require_filter(box)
    (box.work / "file").write_text("text")
    backdate(box.work)
    outcome = box.run(weir_run("--limit 1T --intercept seccomp", cache.command(["cat", "file"])))
    assert (outcome.stdout, len(outcome.warnings), cache.copy_of("file").exists()) == ("text", 1, False)
    assert "before it had a cache" in outcome.stderr


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
def test_the_kernel_copies_within_the_share(box, shared, options):
    data = box.file("file", 1000).read_bytes()
    backdate(box.work)
    program = f"""
        import os
        os.chdir("{shared.share}")
        os.copy_file_range(os.open("file", os.O_RDONLY), os.open("twin", os.O_WRONLY | os.O_CREAT), 1000)
    """
    assert shared.run(python(program), options).counts["fetched_bytes"] == 1000
    assert (box.work / "twin").read_bytes() == data


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
def test_a_lock_that_fails_on_a_replaced_file_works_after_a_new_open(box, cache, options):
    for name in "file", "other":
        (box.work / name).write_text(name)
    backdate(box.work)
    caller = Caller(box, cache, options)
    caller("read", "file")
    (box.work / "other").rename(box.work / "file")
    steps = [["hold", "slot", "file"], ["lock", "slot"]] * 2 + [["read all", "slot"]]
    assert [caller(*step) for step in steps] == [None, "ESTALE", None, None, zlib.crc32(b"other")]


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
def test_files_stay_themselves_when_a_new_mount_gives_them_other_numbers(box, cache, options):
    for name, size in ("log", 100), ("small", 100), ("large", 2_000_000), ("tree/inner/file", 1):
        box.file(name, size)
    for name in "ab":
        box.file(f"deep/{name}/1/2/3/4/5/6/file", 1)
    log = (box.work / "log").read_bytes()
    backdate(box.work)
    with over_sshfs(box, box.work, box.root / "share") as cache.share:
        cache.run(shell(f"cd {cache.share}; cat log > /dev/null; stat small large tree tree/inner; find deep"), options)
    cache.share.rmdir()
    with over_sshfs(box, box.work, cache.share):
        # sshfs numbers names in the order in which they are first looked up.
        for number in range(10):
            (cache.share / str(number)).touch()
        cache.run(shell(f"cd {cache.share}; cp small large {box.root}"), options)
        cache.run(python(f"import shutil; shutil.rmtree('{cache.share}/tree')"), options)
        cache.run(["rm", "-r", cache.share / "deep"], options)
        caller = Caller(box, cache, options)
        caller("hold", "log", "log")
        caller("append", "log", "more")
        assert caller("read all", "log") == zlib.crc32(log + b"more")


SHARED_DESCRIPTORS = {
    "a lock": "exec 9< list; flock -n 9; flock -n list echo unlocked || echo locked",
    "a lock after exec": "exec 9< list; exec sh -c 'flock -n 9; flock -n list echo unlocked || echo locked'",
    "a position": "{ touch list; head -n1; head -n1; head -n1; } < list",
    "a position after exec": "exec sh -c 'touch list; head -n1; head -n1' < list",
}


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
@pytest.mark.parametrize("program", ["dash", "bash"])
@pytest.mark.parametrize("case", SHARED_DESCRIPTORS)
def test_processes_go_on_sharing_what_a_descriptor_has(box, cache, case, program, options):
    (box.work / "list").write_text("1\n2\n3\n")
    command = [program, "-c", SHARED_DESCRIPTORS[case]]
    bare = box.run(command).stdout
    backdate(box.work)
    outcome = cache.run(command, options)
    assert (outcome.stdout, outcome.counts["fetched_bytes"]) == (bare, 6)


@pytest.mark.parametrize(
    "hand_over",
    [
        "subprocess.run(['flock', '0'], stdin=file)",
        "os.waitpid(os.posix_spawnp('flock', ['flock', '9'], os.environ, file_actions=[(2, file.fileno(), 9)]), 0)",
        "os.set_inheritable(file.fileno(), True); os.system(f'flock {file.fileno()}')",
        "a, b = socket.socketpair(); socket.send_fds(a, [b'x'], [file.fileno()])\n"
        "(sent,) = socket.recv_fds(b, 1, 1)[1]; fcntl.flock(sent, fcntl.LOCK_EX); os.close(sent)",
        "a, b = socket.socketpair()\n"
        "if not os.fork(): fcntl.flock(socket.recv_fds(b, 1, 1)[1][0], fcntl.LOCK_EX); os._exit(0)\n"
        "file = open('file'); socket.send_fds(a, [b'x'], [file.fileno()]); os.wait()",
    ],
)
@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
@pytest.mark.parametrize("start", ["", WITH_A_THREAD], ids=["alone", "threaded"])
def test_a_lock_lasts_as_long_as_a_descriptor_that_was_handed_over(box, cache, hand_over, options, start):
    box.file("file", 10)
    backdate(box.work)
    program = f"{start}\nimport fcntl, os, socket, subprocess\nfile = open('file')\n{hand_over}\n"
    holder = box.start(cache.command(python(program + "print(); input(); file.close(); input()"), options))
    holder.hear()
    assert cache.copy_of("file").exists()
    # Long enough for the supervisor to have closed what it takes to be unused.
    box.run("flock --wait 0.3 file true", status=1)
    holder.say("")
    box.run("flock --wait 30 file true")


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
@pytest.mark.parametrize("script", ["head -n1; true", "read line; echo $line", "flock 0; head -n1", "cat | cat"])
def test_a_program_with_threads_shares_a_position_with_its_children(box, cache, options, script):
    (box.work / "list").write_text("1\n2\n3\n4\n5\n")
    backdate(box.work)
    program = f"""
        {WITH_A_THREAD}
        import os, subprocess
        file = os.open("list", os.O_RDONLY)
        for _ in range(2):
            subprocess.run({script!r}, shell=True, stdin=file)
            print(os.lseek(file, 0, os.SEEK_CUR), os.read(file, 2), flush=True)
    """
    outcome = cache.run(python(program), options)
    assert (outcome.stdout, outcome.counts["fetched_bytes"]) == (box.run(python(program)).stdout, 10)


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
@pytest.mark.parametrize("other", ["file", "other"])
def test_a_blocked_send_keeps_its_file_when_its_number_is_reused(box, cache, options, other):
    data = box.file("file", 900_000).read_bytes()
    box.file("other", 900_000)
    backdate(box.work)
    program = f"""
        import fcntl, os, socket, threading, zlib
        file = os.open("file", os.O_RDONLY)
        near, far = socket.socketpair()
        def send():
            os.sendfile(near.fileno(), file, None, 900_000)
            near.close()
        threading.Thread(target=send).start()
        first = far.recv(1)
        os.close(file)
        assert os.open("{other}", os.O_RDONLY) == file
        fcntl.flock(file, fcntl.LOCK_SH)
        print(zlib.crc32(first + far.makefile("rb").read()), os.lseek(file, 0, os.SEEK_CUR))
    """
    assert cache.run(python(program), options).stdout == f"{zlib.crc32(data)} 0\n"


@pytest.mark.parametrize("is_cached", [True, False])
@pytest.mark.parametrize("send", ["stream.sendmsg([bytes(1000)])", "sender.sendmsg([b'x'], [], 0, '../socket')"])
def test_a_signal_ends_a_blocked_sendmsg_under_the_supervisor(box, cache, send, is_cached):
    program = f"""
        import signal, socket, sys
        signal.signal(signal.SIGALRM, lambda *_: sys.exit(7))
        stream, far = socket.socketpair()
        sender, receiver = (socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in range(2))
        receiver.bind("../socket")
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        while True:
            {send}
    """
    options = "--intercept seccomp --limit 1T"
    box.run((cache.command(python(program), options) if is_cached else weir_run(options, python(program))), status=7)


def test_a_sendmsg_that_cannot_block_is_never_interrupted(box, cache):
    program = """
        import ctypes, signal, socket
        libc, (near, far), signals = ctypes.CDLL(None, use_errno=True), socket.socketpair(), []
        signal.signal(signal.SIGALRM, lambda *_: signals.append(0))
        near.send(bytes(1 << 20), socket.MSG_DONTWAIT)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        while len(signals) < 300:
            assert libc.sendmsg(near.fileno(), bytes(56), socket.MSG_DONTWAIT) == 0, ctypes.get_errno()
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    cache.run(python(program), "--intercept seccomp")


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
@pytest.mark.parametrize("end", ["os.remove('list')", "os.replace('other', 'list')"])
@pytest.mark.parametrize("steps", ["change(); start()", "start(); change()"])
def test_a_child_sees_what_its_threaded_parent_wrote_before_the_name_went(box, cache, options, end, steps):
    (box.work / "list").write_text("old\n")
    box.file("other", 10)
    backdate(box.work)
    program = f"""
        {WITH_A_THREAD}
        import os, subprocess
        file, (waiting, go) = os.open("list", os.O_RDONLY), os.pipe()
        def change():
            os.write(os.open("list", os.O_WRONLY | os.O_APPEND), b"new\\n")
            {end}
        def start():
            script = f"read line; cat <&{{file}}"
            start.child = subprocess.Popen(["bash", "-c", script], stdin=waiting, pass_fds=[file])
        {steps}
        os.close(file)
        # Long enough for the supervisor to have closed what it takes to be unused.
        time.sleep(0.3)
        os.close(go)
        start.child.wait()
    """
    outcome = cache.run(python(program), options)
    assert (outcome.stdout, outcome.counts["fetched_bytes"]) == ("old\nnew\n", 4)


def test_too_many_shared_moves_fail_and_lose_no_position(box, cache):
    require_filter(box)
    box.file("file", 10)
    backdate(box.work)
    program = f"""
        {WITH_A_THREAD}
        import fcntl, os
        files, (waiting, go), errors = [os.open("file", os.O_RDONLY) for _ in range(200)], os.pipe(), set()
        if not os.fork():
            os.read(waiting, 1)
            print({{os.lseek(file, 0, os.SEEK_CUR) for file in files}}, flush=True)
            os._exit(0)
        for file in files:
            try:
                fcntl.flock(file, fcntl.LOCK_SH)
            except OSError as error:
                errors.add(error.errno)
            os.lseek(file, 3, os.SEEK_SET)
        os.write(go, b"x")
        os.wait()
        print(errors)
    """
    # From 3.12 on, Python warns of a fork beside a thread.
    program = f"import warnings; warnings.simplefilter('ignore')\n{textwrap.dedent(program)}"
    outcome = box.run(["prlimit", "--nofile=256", *cache.command(python(program), "--intercept seccomp")])
    assert (outcome.stdout, outcome.stderr) == (f"{{3}}\n{{{errno.EMFILE}}}\n", "")


def test_a_program_is_told_when_a_shared_position_dies_with_the_supervisor(box, cache):
    require_filter(box)
    box.file("file", 10)
    backdate(box.work)
    program = f"""
        {WITH_A_THREAD}
        import os, subprocess
        file = os.open("file", os.O_RDONLY)
        subprocess.run(["flock", "0"], stdin=file)
        print(); input(); os.read(file, 1)
    """
    reader = box.start(cache.command(python(program), "--intercept seccomp"))
    reader.hear()
    wait_until(lambda: helpers(box, "weir-standby"), "a standby is there")
    (victim,) = helpers(box, "weir-supervisor")
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: set(helpers(box, "weir-supervisor")) - {victim}, "it is replaced")
    assert "may have lost its position" in reader.finish(stdin="\n").stderr


def test_idle_threads_do_not_use_up_the_supervisors_descriptors(box, cache):
    require_filter(box)
    box.file("file", 10)
    backdate(box.work)
    program = """
        import os, threading, time
        kept, done = [os.open("file", os.O_RDONLY) for _ in range(200)], threading.Semaphore(0)
        def work():
            os.close(os.dup(kept.pop()))
            os.mkdir(str(len(kept)))
            done.release()
            time.sleep(60)
        for _ in range(30):
            threading.Thread(target=work, daemon=True).start()
            done.acquire()
        print(); input()
    """
    box.start(cache.command(python(program), "--intercept seccomp")).hear()
    (supervisor,) = helpers(box, "weir-supervisor")
    assert cache.copy_of("file").exists()
    assert len(os.listdir(f"/proc/{supervisor}/fd")) < 30 * 30


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
@pytest.mark.parametrize("read", ["os.pread(file, 1, -1)", "os.preadv(file, [bytearray(1)], -1, 1 << 30)"])
def test_an_invalid_read_fails_at_the_end_of_a_copy(box, cache, options, read):
    box.file("file", 10)
    backdate(box.work)
    program = python(f"import os; file = os.open('file', os.O_RDONLY); os.read(file, 20); {read}")
    assert cache.run(program, options, status=1).stderr == box.run(program, status=1).stderr


def test_a_lock_leaves_the_files_beside_it_cached_but_not_its_journal(box, cache):
    box.file("shop.db", 10)
    box.file("other", 1000)
    backdate(box.work)
    cache.run(shell("cat other; test ! -e shop.db-journal"))
    (box.work / "shop.db-journal").touch()
    outcome = cache.run(shell("flock --shared shop.db sh -c 'cat other && test -e shop.db-journal'"))
    assert outcome.counts["saved_bytes"] == 1000


def test_a_write_through_an_inherited_mapping_is_seen(box, cache):
    (box.work / "file").write_text("older")
    backdate(box.work)
    program = f"""
        import ctypes, os, time
        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_void_p
        file = os.open("file", os.O_RDWR)
        address = libc.mmap(None, 5, 3, 1, file, 0)
        os.close(file)
        if os.fork() == 0:
            time.sleep({SETTLING_SECONDS})
            print(open("file").read())
            ctypes.memmove(address, b"newer", 5)
            print(open("file").read())
    """
    assert box.run(cache.command(python(program))).stdout == "older\nnewer\n"


def test_a_file_that_was_mapped_for_writing_is_cached_once_that_process_has_gone(box, cache):
    box.file("file", 10)
    backdate(box.work)
    prepare = python("import mmap, os; mmap.mmap(os.open('file', os.O_RDWR), 0)")
    cache.run([*shell(f'"$@"; sleep {SETTLING_SECONDS}; cksum file'), "sh", *prepare])
    assert cache.copy_of("file").exists()


OWN_CHANGES = {
    "seek to the end": "rewrite(); print(os.lseek(file, 0, os.SEEK_END))",
    "private mapping": "rewrite(); print(mmap.mmap(file, 0, mmap.MAP_PRIVATE, mmap.PROT_READ)[:])",
    "rewrite and remove": "rewrite(); os.remove('a/file'); print(os.read(file, 99))",
    "remove and write": "to = os.open('a/file', 1); os.remove('a/file'); os.write(to, b'new'); print(os.read(file, 9))",
    "remove and lock": "os.remove('a/file'); fcntl.flock(file, fcntl.LOCK_EX); os.fchmod(file, 0o600)",
    "remove and close": "os.remove('a/file'); os.close(file); time.sleep(0.5); os.rmdir('a')",
}


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
@pytest.mark.parametrize("case", OWN_CHANGES)
def test_a_descriptor_of_a_program_with_threads_follows_its_own_changes(box, shared, case, options):
    command = python(f"""
        import fcntl, mmap, os, pathlib, threading, time
        os.chdir("{shared.share}")
        threading.Thread(target=time.sleep, args=[60], daemon=True).start()
        rewrite = lambda: pathlib.Path("a/file").write_text("new data")
        file = os.open("a/file", os.O_RDONLY)
        {OWN_CHANGES[case]}
    """)

    def restore():
        box.file("a/file", 3)
        backdate(box.work)

    restore()
    bare = box.run(command).stdout
    restore()
    outcome = shared.run(command, options)
    assert (outcome.stdout, outcome.counts["fetched_bytes"]) == (bare, 3)


def test_a_mapping_keeps_its_file_when_one_of_the_same_size_and_time_replaces_that(box, shared):
    for name in "ab":
        (box.work / name).write_text(name)
    backdate(box.work)
    program = f"""
        import mmap, os
        view = mmap.mmap(os.open("{shared.share}/a", os.O_RDONLY), 0, prot=mmap.PROT_READ)
        print(); input(); os.stat("{shared.share}/a"); print(view[:])
    """
    holder = box.start(shared.command(python(program)))
    holder.hear()
    shared.run(["mv", shared.share / "b", shared.share / "a"])
    assert holder.finish(stdin="\n").stdout == "b'a'\n"


def test_a_cached_listing_can_be_sought_in(box, shared):
    box.require("perl")
    for number in range(20):
        box.file(f"set/{number}", 1)
    backdate(box.work)
    program = (
        "opendir D, shift; readdir D for 1..5; $at = telldir D; @a = readdir D; seekdir D, $at; print @a, readdir D"
    )
    command = ["perl", "-e", program, shared.share / "set"]
    bare = box.run(command).stdout
    outcomes = [shared.run(command) for _ in ("cold", "warm")]
    assert ([each.stdout for each in outcomes], outcomes[1].counts["hits"] > 0) == ([bare, bare], True)
