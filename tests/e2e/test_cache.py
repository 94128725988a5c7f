"""The local cache: what it serves, to which programs, and what it shows of itself."""

import json
import os
import random
import re
import shutil
import sys
import time
import urllib.request

import pytest

from harness.caching import backdate, counts_in, over_sshfs
from harness.commands import NOBODY, as_user, python, shell, weir_run
from harness.timing import least_seconds, wait_until
from harness.trees import snapshot

KIB, MIB = 1024, 1024 * 1024
READERS = {
    "read": "cat {0}/data/file | cksum",
    "stdio": "sha256sum {0}/data/file",
    "through a link": "cksum {0}/link {0}/data/../link",
    "attributes": "stat -c '%d %i %u %g %a %s %y %z %h %N' {0}/data/file {0}/link {0}/data",
    "listing": "ls -a {0}/data",
    "missing name": "test ! -e {0}/data/none && ! cat {0}/none/file 2>&1",
    "link": "readlink {0}/link; realpath {0}/link",
    "script": "{0}/script word",
    "mapping": sys.executable
    + """ -ISc 'import mmap, os; print(hash(tuple(mmap.mmap(os.open("{0}/link", 0), 0, prot=1)[:])))'""",
}


@pytest.fixture
def tree(box):
    box.file("data/file", 50_000)
    box.file("data/other", 10)
    (box.work / "link").symlink_to("data/file")
    (box.work / "script").write_text('#!/bin/sh\necho "$0" "$@"\n')
    (box.work / "script").chmod(0o755)
    backdate(box.work)


def many_files(box, count, size=4 * KIB, folder="set"):
    names = [str(box.file(f"{folder}/{number}", size)) for number in range(count)]
    backdate(box.work)
    return names


@pytest.mark.parametrize("reader", READERS)
def test_a_second_run_gives_the_same_and_leaves_the_source_alone(box, cache, tree, reader):
    command = shell(READERS[reader].format(box.work))
    bare = box.run(command).stdout
    first, calls = cache.calls_on_the_share(command)
    assert (first, bool(calls)) == (bare, True)
    assert cache.calls_on_the_share(command) == (bare, [])


def test_programs_and_libraries_run_from_copies_under_their_own_names(box, cache):
    box.require("gcc")
    sources = {
        "inner.c": "int inner(void) { return 7; }",
        "outer.c": "int inner(void); int outer(void) { return inner(); }",
        "main.c": """#define _GNU_SOURCE
            #include <dlfcn.h>
            #include <stdio.h>
            #include <stdlib.h>
            int outer(void);
            int main(int count, char** words) {
              Dl_info found;
              dladdr(dlsym(dlopen(words[1], RTLD_NOW), "outer"), &found);
              printf("%s %s %d %s\\n", words[0], realpath("/proc/self/exe", 0), outer(), found.dli_fname);
            }""",
    }
    for name, text in sources.items():
        (box.root / name).write_text(text)
    build = """mkdir -p bin lib/deep
        gcc -shared ../inner.c -o lib/deep/libinner.so
        gcc -shared ../outer.c -o lib/libouter.so -Llib/deep -linner -Wl,-rpath,'$ORIGIN/deep'
        gcc ../main.c -o bin/main -Llib -louter -Wl,-rpath,'$ORIGIN/../lib'
        cp lib/libouter.so lib/plug.so && ln -s main bin/alias"""
    box.run(shell(build))
    backdate(box.work)
    command = shell(f"for name in main alias; do {box.work}/bin/$name {box.work}/lib/plug.so; done")
    bare = box.run(command).stdout
    assert cache.run(command).stdout == bare
    warm, calls = cache.calls_on_the_share(command)
    # realpath asks whether the end of a link in /proc exists.
    assert (warm, [call for call in calls if "F_OK" not in call]) == (bare, [])
    assert cache.usage()["files"] == 4


def test_a_library_is_loaded_once_under_all_its_names(box, cache):
    box.require("gcc")
    (box.root / "count.c").write_text("int count(void) { static int calls; return ++calls; }")
    box.run(shell("mkdir a b; gcc -shared -fPIC ../count.c -o a/lib.so; ln -s ../a/lib.so b"))
    backdate(box.work)
    for order in "ab", "ba":
        program = f"import ctypes; print([ctypes.CDLL(f'./{{each}}/lib.so').count() for each in '{order}'])"
        assert cache.run(python(program)).stdout == "[1, 2]\n"
    assert cache.copy_of("a/lib.so").exists()


def test_python_imports_from_copies_and_sees_the_source(box, cache):
    library = os.path.dirname(os.__file__)
    shutil.copytree(f"{library}/json", box.work / "shared_json", ignore=shutil.ignore_patterns("__pycache__"))
    backdate(box.work)
    command = python(f"""
        import os, sys
        sys.dont_write_bytecode = True
        sys.path.insert(0, "{box.work}")
        import shared_json.tool as tool
        with open(tool.__file__) as file:
            print(tool.__file__, os.path.realpath(tool.__file__), os.readlink(f"/proc/self/fd/{{file.fileno()}}"))
            print(os.path.samestat(os.fstat(file.fileno()), os.stat(tool.__file__)), os.fstat(file.fileno()).st_ino)
    """)
    bare = box.run(command).stdout
    assert cache.run(command).stdout == bare
    assert cache.calls_on_the_share(command) == (bare, [])


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
def test_a_static_program_reads_a_copy(box, cache, tree, options):
    command = [box.build_reader("static", "gcc -static"), "link"]
    first, second = cache.run(command, options), cache.run(command, options)
    assert (first.stdout, second.stdout) == ("50000\n", "50000\n")
    assert (first.counts["fetched_bytes"], second.counts["fetched_bytes"]) == (50_000, 0)
    assert (second.counts["saved_bytes"], second.stats.moved) == (50_000, (0, 0))


TOOLS = {
    "cp": "cp -a . ../out && cd ../out && find . -printf '%p %y %m %n %s %T@ %l\\n' | sort && cksum data/*",
    "tar": "tar cf - --sort=name . | cksum",
    "rsync": "rsync -aHi . ../out && rsync -aHic . ../out && cksum ../out/data/*",
    "git": "git status --short && git log --oneline && git diff && git fsck",
    "make": "make -n && make -q old",
    "find": "find . -printf '%p %i %D %y %s\\n' | sort && grep -rc a data",
}


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
@pytest.mark.parametrize("tool", TOOLS)
def test_tools_behave_as_without_it(box, cache, tree, tool, options):
    box.require(tool, "git")
    (box.work / "Makefile").write_text("new: data/file\n\tcp $< $@\nold: data/file\n\tcp $< $@\n")
    box.run(shell("ln data/file data/twin; git init -q; git add .; git -c user.name=a -c user.email=a commit -qm a"))
    box.run(shell("echo more >> data/other; touch old"))
    backdate(box.work)
    command = shell(f"rm -rf ../out; {TOOLS[tool]}")
    bare = box.run(command)
    for _ in "cold", "warm":
        cached = cache.run(command, options)
        assert (cached.stdout, cached.stderr) == (bare.stdout, bare.stderr)
    assert cached.counts["hits"] > 0


def test_sixteen_runs_that_miss_the_same_files_fetch_each_once(box, cache):
    names = many_files(box, 20, 256 * KIB)
    command = shell(f"echo; read go; cat {' '.join(names)} | cksum")
    runs = [box.start(cache.command(command, ["--stats", box.root / f"{run}.json"])) for run in range(16)]
    for step in lambda run: run.hear(), lambda run: run.say("go"):
        list(map(step, runs))
    assert {run.finish().stdout for run in runs} == {box.run(command, stdin="\n").stdout.lstrip("\n")}
    stacks = [json.loads((box.root / f"{run}.json").read_text())["stacks"][0] for run in range(16)]
    assert sum(stack["counters"]["cache_fetched_bytes"] for stack in stacks) == 20 * 256 * KIB


def test_the_least_recently_used_copies_make_room(box, cache):
    names = many_files(box, 14, 100 * KIB)
    outcome = cache.run(["cat", *names[:10], *names[:2], *names[10:]], "--cache-size 1MiB")
    assert [number for number in range(14) if not cache.copy_of(f"set/{number}").exists()] == [2, 3, 4, 5]
    assert outcome.counts["evictions"] == 4
    assert cache.usage()["used_bytes"] <= MIB


@pytest.mark.parametrize("order", ["same", "shuffled"])
def test_a_set_larger_than_the_cache_gets_hits_in_each_epoch(box, cache, order):
    names = many_files(box, 400, 16 * KIB)
    orders = [random.Random(epoch if order == "shuffled" else 0).sample(names, len(names)) for epoch in range(5)]
    epochs = [cache.run([*shell('cat "$@" | wc -c'), "sh", *each], "--cache-size 3200KiB") for each in orders]
    assert {each.stdout for each in epochs} == {f"{400 * 16 * KIB}\n"}
    # Half of it fits.
    assert min(each.counts["saved_bytes"] for each in epochs[1:]) > 0.35 * 400 * 16 * KIB


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
@pytest.mark.parametrize(
    "use", ["os.read(file, 300_000)", "mmap.mmap(file, 0, prot=1)", "mmap.mmap(file, 0, mmap.MAP_PRIVATE)"]
)
def test_a_large_file_is_fetched_ahead(box, cache, use, options):
    data = box.file("model", 8 * MIB).read_bytes()
    backdate(box.work)
    cache.run(python(f"import mmap, os; file = os.open('model', os.O_RDONLY); {use}"), options)
    wait_until(cache.copy_of("model").exists, "the copy is whole")
    assert cache.copy_of("model").read_bytes() == data
    assert cache.run("cksum model").counts["saved_bytes"] == 8 * MIB


def test_a_look_at_a_large_file_fetches_none_of_it(box, cache):
    box.file("model", 8 * MIB)
    backdate(box.work)
    assert cache.run(shell("head -c 100 model; sleep 0.3")).counts["fetched_bytes"] == 0


def test_fill_copies_a_tree_and_clear_forgets_it(box, cache, tree):
    many_files(box, 50)
    box.file("model", 3 * MIB)
    backdate(box.work)
    assert "copied 54 files" in cache.manage("fill", box.work).stderr
    assert "already had 54 files" in cache.manage("fill", box.work).stderr
    command = shell(f"cd /; ls {box.work}/set; cat {box.work}/set/* {box.work}/model {box.work}/link | cksum")
    assert cache.calls_on_the_share(command) == (box.run(command).stdout, [])
    cache.manage("clear", box.work / "set")
    assert cache.usage()["files"] == 4
    assert cache.run(command).counts["fetched_bytes"] == 50 * 4 * KIB


def test_fill_says_what_it_leaves_out(box, cache):
    many_files(box, 8, 200 * KIB)
    box.file("fresh", 10)
    said = cache.manage("fill", "--cache-size", "1MiB", box.work).stderr
    assert re.search(r"left out 1 file, .*changed within the last", said)
    assert re.search(r"left out 3 files, .*no room", said)


def test_fill_keeps_to_the_users_limits(box, cache):
    many_files(box, 100)
    box.file("model", 8 * MIB)
    backdate(box.work)
    fill = ["weir", "cache", "fill", "--cache", cache.directory, box.work]
    said = box.run(["prlimit", "--nofile=32", f"--fsize={4 * MIB}", *fill], status=1).stderr.splitlines()
    assert (len(said), "File too large" in said[0], "copied 100 files" in said[1]) == (2, True, True)


def test_fill_draws_a_progress_bar_on_a_terminal(box, cache):
    many_files(box, 8, 100 * KIB)
    fill = f"weir run --read 1MiB/s --path {box.work} -- weir cache fill --cache {cache.directory} {box.work}"
    shown = box.run(python(f"import pty; pty.spawn({fill.split()})")).stdout
    assert re.search(r"weir: \[#+-+\] \d+ of 10 names", shown)
    assert "copied 8 files" in shown


def test_limits_charge_fetches_and_not_hits(box, cache):
    command = ["cat", *many_files(box, 10, 100 * KIB)]
    first = cache.run(command, "--read 1000KiB/s")
    assert first.seconds > least_seconds(1000 * KIB, 1000 * KIB)
    assert first.stats.moved == (1000 * KIB, 0)
    # This would take a quarter of an hour.
    assert cache.run(command, "--read 1KiB/s --meta 1").stats.moved == (0, 0)


def test_a_limit_charges_a_prefetch(box, cache):
    box.file("model", 4 * MIB)
    backdate(box.work)
    program = f"""
        import mmap, os, time
        mmap.mmap(os.open("model", os.O_RDONLY), 0, prot=1)
        while not os.path.exists("{cache.copy_of("model")}"):
            time.sleep(0.02)
    """
    outcome = cache.run(python(program), "--read 4MiB/s")
    assert outcome.seconds > least_seconds(3 * MIB, 4 * MIB)
    assert outcome.stats.moved == (4 * MIB, 0)


def test_a_classifier_in_a_daemons_stack_chooses_what_is_cached(box, cache, capfd):
    box.file("a.jpg", 1000)
    box.file("a.log", 1000)
    backdate(box.work)
    box.start_daemon("weir daemon --metrics 0")
    address = re.search(r"http://127\S+/metrics", capfd.readouterr().err)[0]
    box.mount(
        {"type": "classifier", "rules": [{"match": {"path": "*.jpg"}, "next": "cache"}], "next": "limit"},
        {"id": "cache", "type": "local_cache", "directory": str(cache.directory)},
        {"id": "limit", "type": "token_bucket"},
    )
    for _ in range(3):
        assert len(box.run(weir_run("", "cat a.jpg a.log")).stdout) > 1900
    assert (cache.copy_of("a.jpg").exists(), cache.copy_of("a.log").exists()) == (True, False)
    counts = counts_in(box.daemon_stats())
    assert (counts["misses"], counts["saved_bytes"], box.daemon_stats().moved) == (1, 2000, (4000, 0))
    assert re.search(r"CACHE HITS +CACHE MISSES +CACHE SAVED.*EVICTIONS", box.run("weir stats").stdout)
    assert "CACHE HITS" in box.run("weir top --count 1 --interval 100ms").stdout
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as page:
        assert f'weir_cache_saved_bytes_total{{stack="{box.mount_name}"}} 2000\n' in page.read().decode()


def test_another_users_programs_get_the_source(box, cache, daemon, tree):
    (box.work / "data/other").chmod(0o600)
    box.mount({"type": "local_cache", "directory": str(cache.directory)}, allow={"user": "*"})
    box.run(weir_run("", "cat data/other data/file"))
    assert "Permission denied" in box.run(as_user(NOBODY, weir_run("", "cat data/other")), status=1).stderr
    assert box.run(as_user(NOBODY, weir_run("", "wc -c data/file"))).stdout == "50000 data/file\n"
    assert counts_in(box.daemon_stats())["saved_bytes"] == 0


def test_a_profile_suggests_the_cache_and_then_shows_it(box, cache):
    many_files(box, 600)
    before = snapshot(box.work)
    with over_sshfs(box, box.work, box.root / "share") as cache.share:
        job = ["--output", box.root / "report.json", "--", *shell(f"cat {cache.share}/set/* > /dev/null")]
        box.run(["weir", "profile", *job])
        findings = json.loads((box.root / "report.json").read_text())["findings"]
        (finding,) = (each for each in findings if each["kind"] == "slow_share")
        assert re.search(f"--cache .* --path {cache.share}", finding["command"])
        misplaced = box.run(weir_run(["--cache", cache.share / "cache", "--path", "/usr"], "true"), status=None)
        assert "on a network or FUSE file system" in misplaced.stderr
        for _ in "cold", "warm":
            box.run(["weir", "profile", *cache.options(), *job])
    report = json.loads((box.root / "report.json").read_text())
    assert (report["cache"]["saved_bytes"], report["cache"]["misses"]) == (600 * 4 * KIB, 0)
    assert "slow_share" not in [each["kind"] for each in report["findings"]]
    assert snapshot(box.work) == before


def test_an_exempt_program_reads_the_source(cache, tree):
    outcome = cache.run("wc -c link", "--exempt wc")
    assert (outcome.stdout, outcome.counts["fetched_bytes"]) == ("50000 link\n", 0)


@pytest.mark.parametrize("options", ["", "--intercept seccomp"])
def test_cp_keeps_the_holes_of_a_cached_file(box, cache, options):
    with box.file("sparse", 4 * KIB).open("ab") as file:
        file.truncate(MIB)
    backdate(box.work)
    assert cache.run("cp sparse ../out", options).counts["fetched_bytes"] == MIB
    assert (box.root / "out").stat().st_blocks == (box.work / "sparse").stat().st_blocks


def test_a_run_says_once_that_a_long_ttl_leaves_files_out(box, cache):
    for name in "ab":
        os.utime(box.file(name, 10), (time.time() - 600,) * 2)
    (warning,) = cache.run("cat a b", "--cache-ttl 1h").warnings
    assert "are not copied" in warning
    assert cache.run("cat a b").warnings == []
