"""Mapped files, write-back, the page cache and deletes."""

import ctypes
import os
import signal
from pathlib import Path

import pytest

from harness.bypass import require, require_filter
from harness.commands import python, shell, unshared, weir_run
from harness.modules import bucket
from harness.timing import least_seconds, wait_until
from harness.units import MIB

MAPPED = 64 * MIB
CACHESTAT_CALL = 451
PAGE = 4096


def cache_state(path, start=0, length=0):
    """The bytes of a file, or of a part of it, that are cached, and those that are dirty."""
    answer = (ctypes.c_uint64 * 5)()
    with path.open("rb") as file:
        if ctypes.CDLL(None).syscall(CACHESTAT_CALL, file.fileno(), (ctypes.c_uint64 * 2)(start, length), answer, 0):
            pytest.skip("cachestat needs Linux 6.5")
    return answer[0] * PAGE, answer[1] * PAGE


def evict(path, start=0):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)


@pytest.fixture(autouse=True)
def _device(box):
    probe = box.file("probe", PAGE)
    evict(probe)
    if cache_state(probe) != (0, 0):
        pytest.skip("the temporary directory has no device under it")


@pytest.fixture(params=["bypass", "bypass-static"])
def program(request, box):
    if request.param == "bypass-static":
        require_filter(box)
    return request.param


def test_bytes_through_a_mapping_are_shown_and_warned_of(box):
    require(box, "ungoverned bytes and --pace")
    outcome = box.measure("--limit 1T", "bypass mapped")
    assert outcome.stats.document["ungoverned_write_bytes"] >= 0.9 * MAPPED
    assert outcome.stats.document["ungoverned_bytes"] >= outcome.stats.document["ungoverned_write_bytes"]
    [warning] = outcome.warnings
    assert "--pace" in warning


def map_and_touch(flags="MAP_SHARED", protection="PROT_READ", size=MAPPED):
    """It waits for a line, so that a look finds the mapping."""
    return python(f"""
        import mmap, os
        mapping = mmap.mmap(os.open("data", os.O_RDONLY), {size}, mmap.{flags}, mmap.PROT_READ | mmap.{protection})
        for at in range(0, {size}, {PAGE}):
            mapping[at]
        print("touched")
        input()
    """)


@pytest.mark.parametrize(("protection", "count"), [("PROT_READ", 1), ("PROT_EXEC", 0)])
def test_paging_in_is_warned_of_for_data_and_not_for_code(box, protection, count):
    require(box, "ungoverned bytes and --pace")
    evict(box.file("data", MAPPED))
    run = box.start(weir_run(f"--limit 1T --stats {box.stats_file}", map_and_touch("MAP_PRIVATE", protection)))
    assert run.hear() == "touched"
    assert run.outlasts(0.5)
    assert len(run.finish(stdin="\n").warnings) == count


def test_a_plain_run_is_warned_once_of_large_shared_mappings(box):
    data = box.file("data", MAPPED)
    twice = [*shell('echo | "$@"; echo | "$@"'), "sh", *map_and_touch()]
    [warning] = box.run(weir_run("--limit 1T", twice)).warnings
    assert str(data) in warning
    for quiet in map_and_touch("MAP_PRIVATE"), map_and_touch(size=MIB):
        assert box.run(weir_run("--limit 1T", quiet), stdin="\n").warnings == []


@pytest.mark.parametrize(("modules", "count"), [([bucket(rate="1T")], 1), ([], 0)])
def test_a_run_under_the_daemon_is_warned_of_a_mapping_that_escapes_a_limit(box, daemon, modules, count):
    box.file("data", MAPPED)
    box.mount(*modules)
    assert len(box.run(weir_run("", map_and_touch()), stdin="\n").warnings) == count
    assert len(box.daemon_stats().ungoverned) == count


def test_counted_bytes_are_not_called_ungoverned(box):
    require(box, "ungoverned bytes and --pace")
    outcome = box.measure("--limit 1T", "dd if=/dev/zero of=copy bs=1M count=48 status=none")
    assert outcome.stats.document["ungoverned_write_bytes"] < 8 * MIB
    assert outcome.warnings == []


def test_pacing_charges_a_mapping(box):
    require(box, "ungoverned bytes and --pace")
    outcome = box.govern("bypass mapped", "--write 48M --pace")
    paced = outcome.stats.total("write_bytes")
    # What it moves after the last look goes free, and a busy machine makes that more.
    assert 0 < paced <= outcome.stats.document["paced_bytes"]
    assert paced + outcome.stats.document["ungoverned_write_bytes"] >= 0.9 * MAPPED
    assert outcome.seconds > least_seconds(paced - 8 * MIB, 48 * MIB)


def test_a_paused_process_goes_on_when_weir_is_killed(box):
    require(box, "ungoverned bytes and --pace")
    script = "bypass mapped & echo $!; wait"
    run = box.start(weir_run("--write 1K --pace", ["sh", "-c", script]))
    status = Path(f"/proc/{run.hear()}/status")
    wait_until(lambda: "State:\tT" in status.read_text(), "it is paused")
    run.kill()
    # Its output stays open until it has ended.
    run.finish(status=-signal.SIGKILL)


def test_pacing_needs_a_limit_of_the_runs_own(box):
    assert "--pace" in box.run(weir_run("--pace", "true"), status=125).stderr


def test_pacing_refuses_the_proc_of_another_pid_namespace(box):
    assert "/proc" in box.run(unshared("--pid", weir_run("--limit 1T --pace", "true")), status=125).stderr


def test_write_back_leaves_nothing_dirty_behind_a_paced_copy(box, program):
    box.file("data", 8 * MIB)
    box.govern([program, "plain"], "--limit 1T --write-back")
    assert cache_state(box.work / "copy")[1] <= 2 * MIB
    assert cache_state(box.work / "copy")[0] == 8 * MIB


@pytest.mark.parametrize("case", ["plain", "in-kernel"])
def test_drop_cache_drops_what_a_copy_brought_in_and_nothing_else(box, program, case):
    data = box.file("data", 16 * MIB)
    evict(data, start=4 * MIB)
    assert cache_state(data)[0] == 4 * MIB
    box.govern([program, case], "--limit 1T --drop-cache")
    wait_until(lambda: cache_state(data, 4 * MIB)[0] + cache_state(box.work / "copy")[0] == 0, "the pages are dropped")
    assert cache_state(data)[0] == 4 * MIB
    assert (box.work / "copy").read_bytes() == data.read_bytes()


def test_drop_cache_needs_no_limit(box, program):
    data = box.file("data", 4 * MIB)
    evict(data)
    box.run(weir_run("--drop-cache", [program, "plain"]))
    wait_until(lambda: cache_state(data)[0] + cache_state(box.work / "copy")[0] == 0, "the pages are dropped")


@pytest.mark.parametrize(("option", "charged"), [("", 0), ("--charge-deletes", 3 * MIB)])
def test_deletes_are_charged_the_bytes_that_they_free(box, program, option, charged):
    box.file("data", 2 * MIB)
    os.link(box.file("other", MIB), box.work / "linked")
    outcome = box.govern([program, "delete"], f"--write 12M {option}")
    assert outcome.stats.total("write_bytes") == pytest.approx(charged, rel=0.02)
    assert outcome.seconds > least_seconds(charged - MIB, 12 * MIB)
