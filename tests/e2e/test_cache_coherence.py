"""The local cache is never wrong: changes through Weir are seen at once, and those of others within the ttl."""

import json
import os
import random
import shutil
import sys
import time
from contextlib import ExitStack

import pytest

from harness.caching import SETTLING_SECONDS, backdate, over_sshfs
from harness.commands import python, shell
from harness.sandbox import PROGRAM_SOURCES
from harness.stats import Stats

FOLDERS = ["a", "b", "c", "a/d", "b/d"]
NAMES = [f"{folder}/{name}" for folder in FOLDERS for name in "pqrstu"] + FOLDERS + ["to-a/p", "to-a/d/q", "e", "e/p"]
SLOTS = range(12)


@pytest.fixture(params=["local", "sshfs"])
def shared(request, box, cache):
    """The cache, in front of `work` itself or of a network file system that serves it."""
    with ExitStack() as mounts:
        if request.param == "sshfs":
            cache.share = mounts.enter_context(over_sshfs(box, box.work, box.root / "share"))
        yield cache


class Caller:
    def __init__(self, box, root, wrap=list):
        self.process = box.start(wrap([sys.executable, "-IS", PROGRAM_SOURCES / "file_steps.py", root]))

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


def any_look(chance):
    if chance.random() < 0.35:
        return [chance.choice(["read on", "read all", "fstat"]), chance.choice(SLOTS)]
    name = chance.choice(["read", "read", "stat", "lstat", "list", "readlink", "realpath", "access", "hold", "hold"])
    return [name, *([chance.choice(SLOTS)] if name == "hold" else []), chance.choice(NAMES)]


def any_change(chance, with_links):
    path, other, text = chance.choice(NAMES), chance.choice(NAMES), chance.randbytes(8).hex()
    changes = [
        *(["append", path, text], ["overwrite", path, text], ["overwrite", other, text], ["truncate", path, 50]),
        *(["hold to write", path], ["write on", text], ["lock", chance.choice(SLOTS)], ["chmod", path, 0o755]),
        *(["unlink", path], ["rename", path, other], ["rename", chance.choice(FOLDERS), "e"], ["rmdir", path]),
        *(["symlink", chance.choice(["p", "d", "../a/q"]), path], ["mkdir", path]),
    ]
    return chance.choice(changes + [["link", path, other]] * with_links)


def test_random_calls_of_three_runs_agree_with_a_bare_directory(box, shared):
    """Each seed has a tree of its own. They take turns, so that one tree settles while the others are used."""
    seeds = range(int(os.environ.get("FIRST_SEED", "0")), int(os.environ.get("FIRST_SEED", "0")) + 12)
    chances = {seed: random.Random(seed) for seed in seeds}
    for seed, chance in chances.items():
        plant(box.work / f"cached/{seed}", chance)
        shutil.copytree(box.work / f"cached/{seed}", box.work / f"bare/{seed}", symlinks=True)
    bare_root, shared.share = shared.share / "bare", shared.share / "cached"
    ways = "auto", "auto", "seccomp"
    pairs = [
        (
            Caller(
                box,
                shared.share,
                lambda command, way=way, run=run: shared.command(
                    command, f"--cache-ttl forever --intercept {way} --stats {box.root}/{run}.json"
                ),
            ),
            Caller(box, bare_root),
        )
        for run, way in enumerate(ways)
    ]

    def in_tree(seed, name, *words):
        paths = [f"{seed}/{word}" if word in NAMES else word for word in words]
        return [name, *(f"{seed}-{word}" if word in SLOTS and name != "truncate" else word for word in paths)]

    history = {seed: [] for seed in seeds}
    for _ in range(3):
        for seed, chance in chances.items():
            for count in range(260):
                is_change = count > 140 and chance.random() < 0.25
                # sshfs gives each name of a file attributes and pages of its own.
                step = any_change(chance, bare_root.parent == box.work) if is_change else any_look(chance)
                run = chance.randrange(len(pairs))
                history[seed] += [(run, *step)] if is_change or step[0] == "hold" else []
                cached, bare = (caller(*in_tree(seed, *step)) for caller in pairs[run])
                assert cached == bare, f"seed {seed}: run {run} made {step} after {history[seed]}"
        time.sleep(SETTLING_SECONDS)
    for run, (cached, _) in enumerate(pairs):
        assert cached.process.finish().warnings == []
        assert Stats((box.root / f"{run}.json").read_text()).document["stacks"][0]["counters"]["cache_hits"] > 100


CHANGES_OF_OTHERS = {
    "rewritten": (lambda root: (root / "file").write_text("fresh"), ["read", "file"]),
    "replaced": (lambda root: (root / "other").rename(root / "file"), ["read", "file"]),
    "removed": (lambda root: (root / "gone").unlink(), ["stat", "gone"]),
    "made": (lambda root: (root / "new").touch(), ["stat", "new"]),
    "listed": (lambda root: (root / "more").touch(), ["list", "."]),
    "relinked": (lambda root: ((root / "link").unlink(), (root / "link").symlink_to("b")), ["readlink", "link"]),
    "grown while open": (lambda root: (root / "open").write_text("older and more"), ["read all", "open"]),
}


def test_changes_of_others_are_seen_within_the_ttl(box, shared):
    for name in "file", "gone", "open":
        (box.work / name).write_text("older")
    (box.work / "other").write_text("other")
    (box.work / "link").symlink_to("a")
    backdate(box.work)
    cached = Caller(box, shared.share, lambda command: shared.command(command, "--cache-ttl 1s"))
    bare = Caller(box, box.work)
    for caller in cached, bare:
        caller("hold", "open", "open")
    before = [cached(*look) for _, look in CHANGES_OF_OTHERS.values()]
    assert shared.usage()["files"] == 2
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


def test_a_shared_mapping_shows_the_runs_own_write(box, cache):
    (box.work / "file").write_text("older")
    backdate(box.work)
    program = """
        import mmap, os
        view = mmap.mmap(os.open("file", os.O_RDONLY), 0, prot=mmap.PROT_READ)
        print(view[:])
        os.write(os.open("file", os.O_WRONLY), b"newer")
        print(view[:])
    """
    outcome = cache.run(python(program))
    assert (outcome.stdout, outcome.counts["fetched_bytes"]) == ("b'older'\nb'newer'\n", 5)
