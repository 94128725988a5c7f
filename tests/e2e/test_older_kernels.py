"""What differs on Linux 4.18 and 5.14, as programs/older_kernel.c imitates them.

CMakeLists.txt also runs the tests of every door, and those of FUSE and the filter, under that program.
"""

import json

import pytest

from harness.bypass import require_filter
from harness.commands import arguments, weir_run
from harness.stats import Stats
from harness.timing import AT_ONCE
from harness.units import KIB

PIECES = 2000


def checks(box, kernel):
    report = json.loads(box.run(f"older_kernel {kernel} weir doctor --json").stdout)
    return {check["name"]: (check["available"], check["detail"]) for check in report["checks"]}


def measure(box, kernel, options, command, status=0):
    options = arguments(options, ["--stats", box.stats_file])
    outcome = box.run(arguments(["older_kernel", kernel], weir_run(options, command)), status=status)
    outcome.stats = Stats(box.stats_file.read_text())
    return outcome


@pytest.fixture
def data(box):
    require_filter(box)
    return box.file("data", PIECES * 4 * KIB)


def test_doctor_names_what_4_18_lacks_and_what_weir_does_without(box):
    found = checks(box, "4.18")
    assert found["seccomp notification"] == (False, "seccomp notification needs Linux 5.9 or later")
    assert found["io_uring"][1].endswith(": `disk` takes libaio or threads")
    for name in "io_uring", "openat2", "close_range", "MADV_POPULATE", "futex_waitv":
        assert not found[name][0]
        assert found[name][1].startswith("needs Linux 5.")
    assert found["interposer"][0]


def test_doctor_finds_that_5_14_has_the_filter_but_no_killable_waits(box, data):
    found = checks(box, "5.14")
    assert [found[name][0] for name in ("seccomp notification", "openat2", "MADV_POPULATE")] == [True] * 3
    assert [found[name][0] for name in ("killable notifications", "futex_waitv")] == [False] * 2


def test_on_4_18_a_static_program_is_reported_with_the_reason_and_strict_refuses_it(box):
    box.file("data", 4 * KIB)
    assert "needs Linux 5.9" in measure(box, "4.18", "--limit 1T", "ticking-static read 1").stderr
    assert "needs Linux 5.9" in box.run("older_kernel 4.18 weir run --strict --limit 1T ticking-static", 125).stderr


@pytest.mark.parametrize("case", ["read", "sendfile", "copy_file_range"])
@pytest.mark.parametrize("command", ["run --limit 1T", "profile"])
def test_on_5_14_a_storm_of_signals_has_no_call_made_twice(box, data, case, command):
    outcome = box.run(f"older_kernel 5.14 weir {command} --path . -- ticking-static {case} {PIECES}")
    assert int(outcome.stdout) > 10
    assert (box.work / "copy").read_bytes() == data.read_bytes()


def test_on_5_14_a_storm_of_signals_has_few_calls_counted_twice(box, data):
    stats = measure(box, "5.14", "--limit 1T --path .", f"ticking-static read {PIECES}").stats
    assert PIECES <= stats.total("read_ops") <= PIECES * 1.05


@pytest.mark.parametrize("execution", ["inline", "queued"])
@pytest.mark.parametrize(("case", "limit"), [("read", {"write": "400K"}), ("stat", {"meta": 100})])
def test_on_5_14_calls_that_wait_longer_than_signals_are_apart_are_neither_starved_nor_let_off(
    box, data, case, limit, execution
):
    # A guard sees each restart again.
    guard = [{"type": "deny", "changes": True}] if case == "stat" else []
    stack = box.stack(*guard, {"type": "token_bucket", **limit}, execution=execution)
    outcome = measure(box, "5.14", ["--stack", stack], f"ticking-static {case} 40")
    assert 0.3 < outcome.seconds < AT_ONCE
    assert 40 <= outcome.stats.total("write_ops" if case == "read" else "meta_ops") <= 44


def test_on_5_14_a_guard_sees_every_restart(box, data):
    deny = box.stack({"type": "deny", "changes": True, "error": "EROFS"})
    assert int(measure(box, "5.14", ["--stack", deny], f"ticking-static refused {PIECES}").stdout) > 10
    assert [path.name for path in box.work.iterdir()] == ["data"]


def test_on_5_14_a_handler_without_sa_restart_never_fails_a_read_of_a_file(box, data):
    outcome = measure(box, "5.14", "--limit 1T --path .", "bypass-static interrupted")
    assert int(outcome.stdout) <= outcome.stats.total("read_bytes") <= int(outcome.stdout) * 1.05


def test_on_5_14_a_redirected_call_is_made_only_if_it_can_be_made_twice(box, data):
    elsewhere = box.root / "elsewhere"
    elsewhere.mkdir()
    data.rename(elsewhere / "data")
    options = ["--stack", box.stack({"type": "remap", "from": str(box.work), "to": str(elsewhere)})]
    for case in "stat", "open":
        assert measure(box, "5.14", options, f"ticking-static {case} {PIECES}").stderr == ""
    assert (elsewhere / "copy").exists()
    assert "before Linux 5.19" in measure(box, "5.14", options, "ticking-static mkdir 1", status=1).stderr
    assert not (elsewhere / "made").exists()


def test_on_5_14_a_filtered_program_is_told_that_it_has_no_cache(box, data):
    outcome = measure(box, "5.14", ["--cache", box.root / "cache", "--path", "."], f"ticking-static read {PIECES}")
    assert "needs Linux 5.19 for a cache" in outcome.stderr
    assert (box.work / "copy").read_bytes() == data.read_bytes()
