"""The local cache is never in the way: whatever befalls it costs only speed."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from harness.caching import backdate
from harness.commands import NOBODY, arguments, as_user, python, require_root, shell, unshared
from harness.timing import wait_until

KIB, MIB = 1024, 1024 * 1024
READ_ALL = "ls set; cat set/* link | cksum"


@pytest.fixture
def expected(box):
    for number in range(20):
        box.file(f"set/{number}", 100 * KIB)
    (box.work / "link").symlink_to("set/1")
    backdate(box.work)
    return box.run(shell(READ_ALL)).stdout


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def cut(paths, size):
    for path in paths:
        path.chmod(0o600)
        os.truncate(path, size)


DAMAGE = {
    "copies removed": lambda folder: shutil.rmtree(folder / ".weir-copies"),
    "copies cut short": lambda folder: cut(files_in(folder / ".weir-copies"), 10),
    "listings cut short": lambda folder: cut(files_in(folder / "names"), 3),
    "index cut short": lambda folder: cut([folder / "index"], 5000),
    "index emptied": lambda folder: cut([folder / "index"], 0),
    "index overwritten": lambda folder: os.write(os.open(folder / "index", os.O_WRONLY), os.urandom(MIB)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_costs_one_warning_and_is_repaired(cache, expected, damage):
    cache.run(shell(READ_ALL))
    DAMAGE[damage](cache.folder)
    outcome = cache.run(shell(READ_ALL))
    assert (outcome.stdout, len(outcome.warnings)) == (expected, 1)
    assert "is damaged" in outcome.stderr
    assert cache.run(shell(READ_ALL)).stdout == expected
    last = cache.run(shell(READ_ALL))
    assert (last.stdout, last.warnings, last.counts["misses"]) == (expected, [], 0)


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
@pytest.mark.parametrize("damage", ["all removed", "index emptied", "copies cut short"])
def test_damage_during_a_run_costs_one_warning(box, cache, expected, damage, options):
    program = """
        import sys, zlib
        held = open("set/0", "rb", buffering=0)
        for line in sys.stdin:
            held.seek(0)
            print(zlib.crc32(held.read() + b"".join(open(f"set/{each}", "rb").read() for each in range(20))))
    """
    run = box.start(cache.command(python(program), options))
    run.say("")
    first = run.hear()
    DAMAGE.get(damage, lambda folder: shutil.rmtree(folder.parent))(cache.folder)
    time.sleep(0.05)
    outcome = run.finish(stdin="\n\n\n")
    assert (outcome.stdout.split(), len(outcome.warnings)) == ([first] * 3, 1)


@pytest.mark.parametrize(
    ("mount", "said"), [("size=2200k", "no room"), ("size=64k", "no room"), ("ro", "cannot be written")]
)
def test_a_full_or_read_only_disk_costs_one_warning(box, cache, expected, mount, said):
    cache.directory.mkdir()
    script = f'mount -t tmpfs -o mode=700,{mount} none {cache.directory} && "$@" && "$@"'
    run = cache.command(shell(READ_ALL), "--cache-size 1GiB")
    outcome = box.run(unshared("--mount", [*shell(script), "sh", *run]))
    assert outcome.stdout == expected * 2
    assert [said in line for line in outcome.warnings] == [True, True]


def test_a_cache_that_has_become_read_only_hides_no_change(box, cache, expected):
    cache.run(shell(READ_ALL))
    script = f'mount --bind -o ro {cache.directory} {cache.directory} && "$@"'
    run = cache.command(shell("cat set/1 > /dev/null; echo new > set/1; cat set/1"))
    outcome = box.run(unshared("--mount", [*shell(script), "sh", *run]))
    assert (outcome.stdout, len(outcome.warnings)) == ("new\n", 1)


@pytest.mark.parametrize("reader", ["the same run", "a later run"])
def test_the_change_of_a_program_that_cannot_open_the_cache_is_seen(box, cache, reader):
    require_root()
    (box.work / "file").write_text("older\n")
    backdate(box.work)
    writer = f"(cd /; mount --bind -o ro {cache.directory} {cache.directory}) && sh -c 'echo newer > file'"
    script = 'cat file; "$@"' + ("; cat file" if reader == "the same run" else "")
    said = cache.run([*shell(script), "sh", *unshared("--mount", shell(writer))]).stdout
    assert said + (cache.run("cat file").stdout if reader == "a later run" else "") == "older\nnewer\n"


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP])
def test_a_filler_that_is_killed_or_stopped_holds_nobody_up(box, cache, ending):
    box.file("model", 16 * MIB)
    backdate(box.work)
    fill = ["weir", "cache", "fill", "--cache", cache.directory, box.work / "model"]
    filler = box.start(arguments("weir run --read 4MiB/s --path", [box.work, "--", *fill]))
    wait_until(lambda: any(path.stat().st_size for path in cache.folder.glob("partial/*")), "the copy has begun")
    os.killpg(filler.pid, ending)
    assert not cache.copy_of("model").exists()
    assert cache.run("cksum model").stdout == box.run("cksum model").stdout
    filler.kill_group()
    box.run(fill)
    wait_until(cache.copy_of("model").exists, "the copy is whole")
    assert cache.copy_of("model").read_bytes() == (box.work / "model").read_bytes()
    assert (list(cache.folder.glob("partial/*")), cache.usage()["used_bytes"] < 17 * MIB) == ([], True)


def test_after_a_power_failure_a_copy_with_lost_pages_is_not_served(cache, expected):
    cache.run(shell(READ_ALL))
    for number in range(0, 20, 2):
        copy = cache.copy_of(f"set/{number}")
        before = copy.stat()
        copy.chmod(0o600)
        with copy.open("r+b") as file:
            file.seek(8 * KIB)
            file.write(bytes(4 * KIB))
        os.utime(copy, ns=(before.st_atime_ns, before.st_mtime_ns))
    this_boot = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
    index = (cache.folder / "index").read_bytes()
    assert this_boot in index
    (cache.folder / "index").write_bytes(index.replace(this_boot, b"0" * len(this_boot)))
    outcome = cache.run(shell(READ_ALL))
    assert (outcome.stdout, len(outcome.warnings), outcome.counts["fetched_bytes"]) == (expected, 1, 1000 * KIB)


def test_a_source_that_changes_during_its_copy_leaves_none(box, cache):
    model = box.file("model", 12 * MIB)
    backdate(box.work)
    fill = ["weir", "cache", "fill", "--cache", cache.directory, model]
    filler = box.start(arguments("weir run --read 8MiB/s --path", [box.work, "--", *fill]))
    wait_until(lambda: any(path.stat().st_size for path in cache.folder.glob("partial/*")), "the copy has begun")
    with model.open("r+b") as file:
        file.write(b"changed")
    assert "left out 1 file" in filler.finish().stderr
    assert (files_in(cache.folder / ".weir-copies"), files_in(cache.folder / "partial")) == ([], [])


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
def test_errors_of_the_source_reach_the_program(box, cache, options):
    for name in "file", "secret", "closed/file":
        box.file(name, 10)
    (box.work / "loop").symlink_to("loop")
    backdate(box.work)
    (box.work / "secret").chmod(0)
    (box.work / "closed").chmod(0)
    script = shell(f"cat secret closed/file none file/ file/a loop . {'x' * 300}; ls closed; ./file; true")
    wrap = list
    if os.geteuid() == 0:
        box.give_to(NOBODY)
        wrap = lambda command: as_user(NOBODY, command)  # noqa: E731
    bare = box.run(wrap(script)).stderr
    assert len(bare.splitlines()) == 10
    assert [box.run(wrap(cache.command(script, options))).stderr for _ in range(2)] == [bare, bare]
    (box.work / "closed").chmod(0o700)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--cache {work}/cache --path {work}", "lies inside the cached path"),
        ("--cache {root}/into/cache --path {work}", "lies inside the cached path"),
        ("--cache {root} --path {work}", "contains the cached path"),
        ("--cache {root}/open --path {work}", "other users can write it"),
        ("--cache {root}/open/cache --path {work}", "other users could replace it"),
        ("--cache {root}/cache", "--cache needs --path"),
        ("--cache-ttl 1s --path {work}", "--cache-ttl needs --cache"),
        ("--cache {root}/cache --path {work} --cache-size 100", "at least 64KiB"),
        ("--cache {root}/cache --path {work} --cache-ttl never", "write forever"),
    ],
)
def test_a_wrong_cache_is_refused_and_nothing_is_made(box, options, said):
    (box.root / "into").symlink_to(box.work)
    (box.root / "open").mkdir()
    (box.root / "open").chmod(0o777)
    outcome = box.run(f"weir run {options.format(root=box.root, work=box.work)} -- touch ran", status=None)
    assert (outcome.status != 0, said in outcome.stderr) == (True, True), outcome.stderr
    assert [*box.work.iterdir(), *box.root.rglob("weir-cache-*")] == []


def test_another_users_cache_is_refused(box, cache):
    require_root()
    cache.directory.mkdir()
    os.chown(cache.directory, NOBODY, NOBODY)
    for command in cache.command("true"), ["weir", "cache", "clear", "--cache", cache.directory]:
        outcome = box.run(command, status=None)
        assert (outcome.status != 0, "belongs to another user" in outcome.stderr) == (True, True)


def test_clear_removes_only_what_weir_made(box, cache, expected):
    cache.run(shell(READ_ALL))
    kept = [cache.directory / "notes", cache.directory / "weir-cache-2/index", cache.folder / "notes"]
    for path in kept:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    (cache.copy_of("set").parent / "way-out").symlink_to(box.work)
    cache.manage("clear")
    assert sorted(files_in(cache.directory)) == sorted(kept)
    assert (box.run(shell(READ_ALL)).stdout, cache.usage()["files"]) == (expected, 0)
