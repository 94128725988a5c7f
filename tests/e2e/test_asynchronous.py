"""POSIX aio, libaio and io_uring are charged at submission, by the interposer and by the supervisor alike."""

import pytest

from harness.bypass import SIZE, assert_copied_and_counted, require
from harness.timing import least_seconds
from harness.units import MIB

BOTH_DOORS = pytest.mark.parametrize("program", ["bypass", "bypass-static"])


@pytest.fixture(autouse=True)
def _data(box):
    require(box, "seccomp notification", "memory of filtered programs", "io_uring", "libaio")
    box.file("data", SIZE)


@BOTH_DOORS
@pytest.mark.parametrize(
    "case", ["posix-aio", "libaio", "liburing", "liburing-registered", "bare-ring", "bare-ring-registered"]
)
def test_a_thread_that_submits_and_reaps_is_counted_and_limited(box, program, case):
    outcome = box.govern([program, case], "--limit 8M --strict")
    assert_copied_and_counted(box, outcome)
    assert outcome.seconds > least_seconds(SIZE, 8 * MIB)


@pytest.mark.parametrize("case", ["libaio", "liburing", "bare-ring"])
def test_a_scheduler_with_one_place_does_not_deadlock_a_batch(box, case):
    assert_copied_and_counted(box, box.govern(["bypass", case], "--limit 1T --depth 1"))


@BOTH_DOORS
def test_a_ring_that_is_resized_is_still_counted(box, program):
    outcome = box.govern([program, "resized-ring"])
    if outcome.stdout == "no resizing\n":
        pytest.skip("resizing a ring needs Linux 6.13")
    assert_copied_and_counted(box, outcome)


@BOTH_DOORS
def test_the_metadata_calls_of_newer_kernels_are_counted(box, program):
    rules = [{"match": {"op": op}, "channel": op} for op in ("chmod", "xattr", "rmdir")]
    stats = box.through([{"type": "classifier", "rules": rules}], [program, "newer-calls"]).stats
    assert stats.by_channel("meta_ops") == {"default": 1, "chmod": 1, "xattr": 6, "rmdir": 1}


def test_liburing_needs_no_filter_even_where_the_kernel_polls(box):
    assert_copied_and_counted(box, box.govern("bypass liburing-polled", "--limit 1T --intercept preload"))


@BOTH_DOORS
def test_a_polled_ring_is_warned_of(box, program):
    outcome = box.govern([program, "bare-ring-polled"])
    [warning] = outcome.warnings
    assert "--refuse-unseen-rings" in warning
    assert [entry["program"] for entry in outcome.stats.ungoverned] == [program]
    assert (box.work / "copy").stat().st_size == SIZE


@BOTH_DOORS
def test_a_polled_ring_can_be_refused_so_that_the_program_falls_back(box, program):
    outcome = box.govern([program, "bare-ring-polled"], "--limit 1T --refuse-unseen-rings")
    assert outcome.stdout == "no ring\n"
    assert_copied_and_counted(box, outcome)


def test_a_bare_ring_is_warned_of_where_no_filter_is_allowed(box):
    [warning] = box.govern("bypass bare-ring", "--limit 1T --intercept preload").warnings
    assert "io_uring" in warning


@pytest.mark.parametrize("engine", ["libaio", "io_uring", "posixaio"])
def test_fio_is_counted(box, engine):
    box.require("fio")
    job = f"fio --name=job --filename=data --size=1M --rw=randread --iodepth=8 --ioengine={engine}"
    outcome = box.govern(job, "--limit 1T --strict")
    assert (outcome.warnings, outcome.stats.moved) == ([], (MIB, 0))
