"""The same cases through every door and every kind of stack. harness/doors.py says which a door cannot run, and why."""

import signal
import time
from contextlib import ExitStack

import pytest

from harness.commands import NOBODY
from harness.doors import Feature, Stack, checksum, every_door, pattern
from harness.modules import classifier, rule
from harness.timing import AT_ONCE, wait_until
from harness.units import KIB, MIB

LARGE = 5 * MIB + 100
"""Larger than the pieces of any door."""
SLOW = "4K"
"""At this rate a large call takes minutes."""
LEAST_SECONDS = 0.15
"""For a quarter of a second's work. The margin covers the burst of 50 ms and the last call."""


@pytest.fixture
def stack(box, daemon, door):
    with ExitStack() as cleanup:
        yield Stack(box, door, daemon, cleanup)


def fault(**options):
    return {"type": "fault", **options}


def seconds_of(caller, calls, results):
    started = time.monotonic()
    assert caller.call(*calls) == results
    return time.monotonic() - started


def assert_holds(caller, name, data):
    results = caller.call(f"stat {name}", f"open {name} r", f"read {len(data) + 1}", "checksum")
    assert results == [len(data), 0, len(data), checksum(data)]


# Counts


@every_door()
def test_reads_writes_and_syncs_are_counted_exactly(stack):
    stack.mount()
    caller = stack.caller("open data rwc")
    with stack.counting() as added:
        assert caller.call(*["write 1000"] * 50, "pwrite 7 50000", "sync") == [1000] * 50 + [7, 0]
    assert added == {"write_bytes": 50_007, "write_ops": 51, "sync_ops": 1}

    caller.prepare("open data r")
    with stack.counting() as added:
        assert caller.call(*["read 500"] * 40, "pread 1000 3000") == [500] * 40 + [1000]
    assert added == {"read_bytes": 21_000, "read_ops": 41}
    assert_holds(caller, "data", pattern(1000) * 50 + pattern(7))


@every_door()
def test_a_short_read_counts_the_bytes_that_moved(stack):
    stack.mount()
    caller = stack.caller("open data rwc", "write 1000")
    with stack.counting() as added:
        assert caller.call("pread 4096 900", "checksum") == [100, checksum(pattern(1000)[900:])]
    assert added == {"read_bytes": 100, "read_ops": 1}


@every_door(Feature.SEES_EACH_CALL)
def test_a_read_at_the_end_of_a_file_counts_as_a_call_of_no_bytes(stack):
    stack.mount()
    caller = stack.caller("open data rwc", "write 1000")
    with stack.counting() as added:
        assert caller.call("read 4096", "pread 4096 5000") == [0, 0]
    assert added == {"read_ops": 2}


@every_door(Feature.SEES_EACH_CALL, Feature.SEES_RESULTS)
def test_a_failed_read_or_write_counts_as_a_call_of_no_bytes(stack):
    stack.mount()
    caller = stack.caller("open data wc", "write 1000")
    with stack.counting() as added:
        assert caller.call("pread 100 0", "open data r", "write 100") == ["EBADF", 0, "EBADF"]
    assert added == {"read_ops": 1, "write_ops": 1, "meta_ops": 1}


@every_door(Feature.SEES_EACH_CALL)
def test_each_metadata_call_counts_once_whether_or_not_it_fails(stack):
    stack.mount()
    caller = stack.caller()
    with stack.counting() as added:
        assert caller.call("open a wc", *["stat a"] * 20, "rename a b", "unlink b") == [0] * 23
        assert caller.call("open a r", "stat a", "rename a b", "unlink b") == ["ENOENT"] * 4
    assert added == {"meta_ops": 27}


@every_door(Feature.SEES_EACH_CALL, Feature.TRUSTS_THE_CALLER)
def test_seeking_and_closing_count_as_nothing(stack):
    stack.mount()
    caller = stack.caller("open data rwc", "write 1000")
    with stack.counting() as by_seek:
        assert caller.call("seek 10") == [10]
    with stack.counting() as by_close:
        assert caller.call("close") == [0]
    assert (by_seek, by_close) == ({}, {})


@every_door()
def test_a_large_call_moves_and_counts_each_byte_once(stack):
    stack.mount()
    caller = stack.caller("open data rwc")
    with stack.counting() as added:
        results = caller.call(f"pwrite {LARGE} 3", f"pread {2 * LARGE} 3", "checksum", "stat data")
    assert results == [LARGE, LARGE, checksum(pattern(LARGE)), LARGE + 3]
    assert (added["write_bytes"], added["read_bytes"]) == (LARGE, LARGE)


@every_door(Feature.SEES_EACH_CALL, Feature.TRUSTS_THE_CALLER)
def test_a_large_call_counts_as_one_call(stack):
    stack.mount()
    caller = stack.caller("open data rwc")
    with stack.counting() as added:
        assert caller.call(f"write {LARGE}", f"pread {LARGE} 0") == [LARGE, LARGE]
    assert (added["write_ops"], added["read_ops"]) == (1, 1)


@every_door(Feature.PAYS_AFTERWARDS)
def test_bytes_beyond_those_asked_for_are_counted_once(stack):
    stack.mount()
    caller = stack.caller("open data wc")
    stack.limit(rate="1G")
    with stack.counting() as added:
        assert caller.call(*["splice 4096"] * 3) == [4096] * 3
    assert added == {"write_bytes": 3 * 4096, "write_ops": 3}


# Limits


@every_door()
def test_a_limit_on_bytes_holds_in_its_own_direction_only(stack):
    stack.mount()
    caller = stack.caller("open data rwc")
    stack.limit(write="1M", read="paused")
    assert seconds_of(caller, ["write 4096"] * 64, [4096] * 64) >= LEAST_SECONDS
    stack.limit(write="paused", read="1M")
    assert seconds_of(caller, [f"pread {256 * KIB} 0"], [256 * KIB]) >= LEAST_SECONDS


@every_door()
def test_limits_on_data_calls_and_on_metadata_calls_hold(stack):
    stack.mount()
    caller = stack.caller("open a rwc")
    stack.limit(iops=200)
    assert seconds_of(caller, ["write 1", "pread 1 0"] * 25, [1] * 50) >= LEAST_SECONDS
    stack.limit(iops="paused", meta=200)
    assert seconds_of(caller, ["rename a b", "rename b a"] * 25, [0] * 50) >= LEAST_SECONDS


@every_door()
def test_callers_share_one_limit_and_all_are_counted(stack):
    stack.mount()
    callers = [stack.caller(f"open {name} wc") for name in "abcd"]
    stack.limit(rate="1M")
    with stack.counting() as added:
        started = time.monotonic()
        for caller in callers:
            caller.send(*["write 4096"] * 16)
        assert [caller.results() for caller in callers] == [[4096] * 16] * 4
        assert time.monotonic() - started >= LEAST_SECONDS
    assert added == {"write_bytes": 256 * KIB, "write_ops": 64}


@every_door()
def test_a_new_rate_reaches_a_call_that_waits(stack):
    stack.mount()
    caller = stack.caller("open data wc")
    stack.limit(rate=SLOW)
    with stack.counting() as added:
        stack.start_waiting(caller, f"write {MIB}")
        stack.limit(rate="unlimited")
        assert caller.results() == [MIB]
    assert added == {"write_bytes": MIB, "write_ops": 1}


@every_door(Feature.SEES_EACH_CALL, without=Feature.TRUSTS_THE_CALLER)
def test_a_store_counts_each_piece_of_a_large_call(stack, door):
    piece = {"interposer": MIB, "libweir": 4 * MIB}[door.name]
    stack.mount()
    caller = stack.caller("open data rwc")
    with stack.counting() as added:
        caller.prepare(f"write {LARGE}")
    assert added == {"write_bytes": LARGE, "write_ops": -(-LARGE // piece)}


@every_door(Feature.KNOWS_THE_FILE, Feature.TRUSTS_THE_CALLER)
def test_a_short_read_waits_only_for_the_bytes_that_can_move(stack):
    stack.mount()
    caller = stack.caller("open data rwc", "write 100")
    stack.limit(rate=SLOW)
    caller.send(f"pread {MIB} 0")
    # Time spent waiting for the limit, which a busy machine does not add to. 100 bytes are due 25 ms of it.
    wait_until(lambda: caller.has_answered() or stack.waited() > 0.5, "the read ends or has waited too long")
    assert caller.has_answered(), "it waits for bytes that the file does not have"
    assert caller.results() == [100]


@every_door(Feature.PAYS_AFTERWARDS)
def test_bytes_beyond_those_asked_for_are_charged(stack):
    stack.mount()
    caller = stack.caller("open data wc")
    stack.limit(rate="1M")
    assert seconds_of(caller, ["splice 4096"] * 64, [4096] * 64) >= LEAST_SECONDS


@every_door(Feature.PAYS_AFTERWARDS, Feature.RUNS_EVERY_MODULE)
def test_paying_afterwards_is_no_second_request_to_other_modules(stack):
    stack.mount(fault(op="write", error="EIO", after=2))
    caller = stack.caller("open data wc")
    stack.limit(rate="1G")
    assert caller.call(*["splice 4096"] * 3) == [4096, 4096, "EIO"]


# Rules


@every_door()
def test_rules_see_the_path(stack):
    stack.mount(classifier(rule("name", path="*.log"), rule("tree", path=f"{stack.path}/deep/**")))
    caller = stack.caller("mkdir deep", "mkdir deep/er")
    with stack.counting("write_bytes") as added:
        for name, size in {"a.log": 1, "deep/er/b": 20, "deeper": 300, "deep/c.log": 4000}.items():
            caller.prepare(f"open {name} wc", f"write {size}")
    assert added == {"name": 4001, "tree": 20, "default": 300}


@every_door(Feature.KNOWS_THE_FILE)
def test_rules_see_the_path_after_symbolic_links(stack):
    stack.mount(classifier(rule("target", path=f"{stack.path}/real/*")))
    caller = stack.caller("mkdir real", "open real/a wc", "symlink real/a file", f"symlink {stack.path}/real directory")
    with stack.counting("write_bytes") as added:
        caller.prepare("open file w", "write 1", "open directory/a w", "write 20")
    assert added == {"target": 21}


@every_door()
def test_rules_see_the_operation(stack):
    stack.mount(classifier(*(rule(op, op=op) for op in ["read", "write", "sync", "open", "rename", "unlink"])))
    caller = stack.caller()
    caller.prepare("open a rwc", *["write 10"] * 2, *["pread 5 0"] * 3, *["sync"] * 4, "open b wc")
    caller.prepare("rename a c", "rename c d", "rename d e", "unlink e")
    assert +stack.counters("write_ops") == {"write": 2}
    assert +stack.counters("read_ops") == {"read": 3}
    assert +stack.counters("sync_ops") == {"sync": 4}
    metadata = stack.counters("meta_ops")
    assert (metadata["open"], metadata["rename"], metadata["unlink"]) == (2, 3, 1)


@every_door()
def test_rules_see_the_size_of_each_call(stack):
    stack.mount(classifier(rule("small", size="<4KiB"), rule("medium", size="4KiB..64KiB")))
    caller = stack.caller("open data wc")
    with stack.counting("write_bytes") as added:
        caller.prepare(*[f"write {size}" for size in [4095, 4096, 64 * KIB, 64 * KIB + 1]] * 2)
    assert added == {"small": 2 * 4095, "medium": 2 * 68 * KIB, "default": 2 * (64 * KIB + 1)}


@every_door(Feature.SEES_EACH_CALL, Feature.TRUSTS_THE_CALLER)
def test_rules_see_the_whole_size_of_a_large_call(stack):
    stack.mount(classifier(rule("whole", size=f">={LARGE}")))
    caller = stack.caller("open data wc")
    with stack.counting("write_bytes") as added:
        caller.prepare(f"write {LARGE}")
    assert added == {"whole": LARGE}


@every_door()
def test_rules_see_the_user_the_group_and_the_program(stack):
    stack.mount(classifier(rule("other", user=NOBODY, group=NOBODY), rule("named", program="backup")))
    with stack.counting("write_bytes") as added:
        stack.caller("open data wc", "write 1")
        stack.caller("open data w", "write 20", user=NOBODY)
        stack.caller("open data w", "write 300", program="backup")
    assert added == {"default": 1, "other": 20, "named": 300}


@every_door(Feature.SEES_LABELS)
def test_rules_see_the_job_the_account_and_the_context(stack):
    stack.mount(classifier(*(rule(label, **{label: "x*"}) for label in ["job", "account", "context"])))
    with stack.counting("write_bytes") as added:
        for label, size in {"JOB": 1, "ACCOUNT": 20, "CONTEXT": 300}.items():
            stack.caller("open data wc", f"write {size}", env={"WEIR_JOB": "other", f"WEIR_{label}": "xy"})
    assert added == {"job": 1, "account": 20, "context": 300}


# Errors


@every_door(Feature.RUNS_EVERY_MODULE)
def test_a_modules_error_reaches_the_caller_and_nothing_moves(stack):
    stack.mount(
        fault(id="writes", op="write", error="ENOSPC", after=1),
        fault(id="reads", op="read", error="EIO"),
        fault(id="syncs", op="sync", error="EDQUOT"),
    )
    caller = stack.caller("open data rwc", "write 1000")
    with stack.counting() as added:
        assert caller.call("write 100", "pread 100 0", "sync") == ["ENOSPC", "EIO", "EDQUOT"]
    assert added == {"write_ops": 1, "read_ops": 1, "sync_ops": 1}
    assert caller.call("stat data") == [1000]


@every_door(Feature.RUNS_EVERY_MODULE)
def test_a_modules_error_fails_a_metadata_call_which_is_then_not_made(stack):
    to_fault = {"match": {"op": "unlink"}, "next": "fault"}
    stack.mount(classifier(to_fault) | {"next": "limit"}, fault(error="EROFS"))
    caller = stack.caller("open data wc", "write 10")
    assert caller.call("unlink data", "stat data") == ["EROFS", 10]


@every_door(Feature.RUNS_EVERY_MODULE, Feature.ADMITS_PIECES)
def test_an_error_after_the_first_piece_of_a_large_call_makes_it_short(stack):
    stack.mount(fault(op="write", error="ENOSPC", after=1))
    caller = stack.caller("open data wc")
    [written] = caller.call(f"write {LARGE}")
    assert written in range(1, LARGE)
    assert caller.call("write 1") == ["ENOSPC"]
    assert stack.counters()["write_bytes"] == written
    assert_holds(caller, "data", pattern(written))


@every_door()
def test_file_calls_fail_as_posix_says(stack):
    stack.mount()
    caller = stack.caller("open file wc", "mkdir full", "mkdir full/inner", "mkdir empty")
    caller.prepare("symlink loop loop", f"symlink {stack.path}/far far", "symlink file link", "symlink none dangling")
    expected = {
        "open none r": "ENOENT",
        "open none/file wc": "ENOENT",
        "stat dangling": "ENOENT",
        "unlink none": "ENOENT",
        "rename none other": "ENOENT",
        "open file wcx": "EEXIST",
        "open dangling wcx": "EEXIST",
        "mkdir file": "EEXIST",
        "symlink text file": "EEXIST",
        "open loop r": "ELOOP",
        "stat far": "ELOOP",
        "open link rn": "ELOOP",
        "stat file/below": "ENOTDIR",
        "open full w": "EISDIR",
        "unlink full": "EISDIR",
        "rename empty full": "ENOTEMPTY",
        f"open {'n' * 256} wc": "ENAMETOOLONG",
    }
    assert dict(zip(expected, caller.call(*expected), strict=True)) == expected


@every_door()
def test_symbolic_links_are_followed_as_posix_says(stack):
    stack.mount()
    caller = stack.caller("mkdir real", "open real/data wc", "write 100")
    caller.prepare("symlink real/data relative", f"symlink {stack.path}/real absolute", "symlink ../relative real/up")
    for name in "relative", "absolute/data", "absolute/up":
        assert_holds(caller, name, pattern(100))

    caller.prepare("symlink real/new dangling", "open dangling wc", "write 7", "rename absolute/new absolute/moved")
    assert caller.call("stat real/moved", "stat real/new") == [7, "ENOENT"]
    assert caller.call("unlink relative", "stat relative", "stat real/data") == [0, "ENOENT", 100]


def follow_chain(stack, directory):
    """The results of a stat through 40 links, which is the most that Linux follows, and through 41."""
    stack.mount()
    caller = stack.caller("open 0 wc", "write 5", *(f"symlink {directory}{link} {link + 1}" for link in range(41)))
    return caller.call("stat 40", "stat 41")


@every_door()
def test_forty_relative_links_are_followed_and_no_more(stack):
    assert follow_chain(stack, "") == [5, "ELOOP"]


@every_door()
def test_forty_absolute_links_are_followed_and_no_more(stack):
    assert follow_chain(stack, f"{stack.path}/") == [5, "ELOOP"]


# Signals


@every_door()
def test_each_stop_signal_ends_one_wait_and_the_call_is_whole_and_counted(stack):
    stack.mount()
    caller = stack.caller("open data rwc")
    stack.limit(rate=SLOW)
    calls = [
        (signal.SIGINT, f"write {LARGE}", LARGE),
        (signal.SIGTERM, f"pread {LARGE} 0", LARGE),
        (signal.SIGQUIT, f"write {MIB}", MIB),
    ]
    with stack.counting() as added:
        for number, call, size in calls:
            stack.start_waiting(caller, call)
            caller.process.send_signal(number)
            assert caller.results() == [size]
    assert (added["write_bytes"], added["read_bytes"]) == (LARGE + MIB, LARGE)
    # Those calls have left no debt.
    assert caller.call("signals", "write 1") == [3, 1]


@every_door()
def test_a_harmless_signal_neither_fails_nor_shortens_nor_hurries_a_call(stack):
    stack.mount()
    caller = stack.caller("open data wc")
    stack.limit(rate="1M")
    with stack.counting() as added:
        started = time.monotonic()
        caller.send(f"write {256 * KIB}")
        caller.process.send_signal(signal.SIGUSR1)
        while not caller.has_answered(0.01) and time.monotonic() - started < AT_ONCE:
            caller.process.send_signal(signal.SIGUSR1)
        assert time.monotonic() - started >= LEAST_SECONDS
        assert caller.results() == [256 * KIB]
    assert added == {"write_bytes": 256 * KIB, "write_ops": 1}
    assert caller.call("signals")[0] > 0


# A killed daemon


@every_door(kinds=["inline"])
def test_an_inline_stack_goes_on_limiting_and_counting_without_its_daemon(stack):
    stack.mount()
    caller = stack.caller("open data wc")
    stack.limit(rate="1M")
    with stack.counting() as added:
        caller.prepare("write 4096")
        stack.kill_daemon()
        assert seconds_of(caller, ["write 4096"] * 64, [4096] * 64) >= LEAST_SECONDS
        stack.restart_daemon()
        caller.prepare("write 4096")
    assert added == {"write_bytes": 66 * 4096, "write_ops": 66}
    assert caller.finish().warnings == []


@every_door(Feature.OUTLIVES_THE_DAEMON)
def test_a_call_that_waits_when_the_daemon_is_killed_is_made_and_counted_once(stack):
    stack.mount()
    caller = stack.caller("open data ac")
    with stack.counting() as added:
        caller.prepare("write 100")
        stack.limit(rate=SLOW)
        stack.start_waiting(caller, f"write {MIB}")
        stack.kill_daemon()
        stack.restart_daemon()
        assert not caller.has_answered(0.05), "the limit was lost"
        stack.limit(rate="unlimited")
        assert caller.results() == [MIB]
    assert added == {"write_bytes": 100 + MIB, "write_ops": 2}
    assert_holds(caller, "data", pattern(100) + pattern(MIB))
    assert caller.finish().warnings == []


@every_door(Feature.OUTLIVES_THE_DAEMON, kinds=["queued", "store"])
def test_calls_wait_for_the_next_daemon_and_none_is_lost_or_doubled(stack):
    stack.mount()
    caller = stack.caller("open data wc", env={"WEIR_TIMEOUT": "60s"})
    sizes = range(1, 1001)
    for _ in range(2):
        caller.send(*(f"write {size}" for size in sizes))
        caller.await_first_result()
        stack.kill_daemon()
        caller.send("write 7")
        assert not caller.has_answered(0.05), "a call went ahead with no daemon"
        stack.restart_daemon()
        assert caller.results() == [*sizes, 7]
    assert_holds(caller, "data", b"".join(map(pattern, [*sizes, 7])) * 2)
    assert caller.finish().warnings == []


@every_door(Feature.OUTLIVES_THE_DAEMON, kinds=["queued", "store"])
def test_a_call_gives_up_on_a_daemon_that_stays_dead(stack, door):
    stack.mount()
    caller = stack.caller("open data wc", "write 1", env={"WEIR_TIMEOUT": "500ms"})
    stack.kill_daemon()
    # A program that does not know of Weir goes on ungoverned if it can. libweir leaves that choice to its caller.
    expected = "ETIMEDOUT" if door.name == "libweir" else "ENOTCONN" if door.kind == "store" else 1
    assert seconds_of(caller, ["write 1"], [expected]) >= 0.4
    assert len(caller.finish().warnings) == (1 if expected == 1 else 0)


@every_door(without=Feature.OUTLIVES_THE_DAEMON)
def test_a_killed_daemon_fails_open_files_and_the_next_serves_what_was_written(stack):
    stack.mount()
    caller = stack.caller("open data wc", "write 1000")
    stack.kill_daemon()
    assert caller.call("write 1") == ["ENOTCONN"]
    stack.restart_daemon()
    wait_until(lambda: caller.call("stat data") == [1000], "the mount is back")
    assert caller.call("write 1") == ["ENOTCONN"]
    assert_holds(caller, "data", pattern(1000))
    assert stack.counters()["write_bytes"] == 1000
