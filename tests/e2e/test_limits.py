"""Each kind of limit holds, over the whole process tree, and limits add up."""

import shlex

import pytest

from harness.commands import python, read_file, shell, weir_run, write_file
from harness.modules import bucket, classifier, rule
from harness.timing import AT_ONCE, is_usually_under, least_seconds
from harness.units import KIB, MIB

COPY = "dd if=data of=copy bs=16K"


@pytest.fixture(autouse=True)
def _data(box):
    box.file("data", 2 * MIB)


def test_limit_counts_a_copy_twice(box):
    outcome = box.govern(COPY, "--limit 4M")
    assert outcome.stats.moved == (2 * MIB, 2 * MIB)
    assert outcome.seconds >= least_seconds(4, per_second=4)


@pytest.mark.parametrize("option", ["--read", "--write"])
def test_a_limit_on_one_direction_holds(box, option):
    assert box.govern(COPY, f"{option} 2M").seconds >= least_seconds(2, per_second=2)


@pytest.mark.parametrize(("option", "command"), [("--read", write_file("out", MIB)), ("--write", read_file("data"))])
def test_a_limit_on_one_direction_leaves_the_other_alone(box, option, command):
    assert box.govern(command, f"{option} 1K").seconds < AT_ONCE


def test_iops_limits_data_calls(box):
    assert box.govern(read_file("data"), "--iops 128").seconds >= least_seconds(128, per_second=128)


def test_iops_limits_sync_calls(box):
    program = python("""
        import os
        file = os.open("data", os.O_RDONLY)
        for _ in range(40):
            os.fdatasync(file)
    """)
    assert box.govern(program, "--iops 40").seconds >= least_seconds(40, per_second=40)


STAT_500_TIMES = python("""
    import os
    for _ in range(500):
        os.stat("data")
""")


def test_meta_limits_metadata_calls(box):
    outcome = box.govern(STAT_500_TIMES, "--meta 500")
    assert outcome.stats.total("meta_ops") == 500
    assert outcome.seconds >= least_seconds(500, per_second=500)


@pytest.mark.parametrize(
    ("limits", "command"),
    [("--iops 1 --limit 1K", STAT_500_TIMES), ("--meta 5", read_file("data", call_size=512))],
    ids=["metadata", "data"],
)
def test_data_calls_and_metadata_calls_do_not_pay_for_each_other(box, limits, command):
    assert box.govern(command, limits).seconds < AT_ONCE


def test_one_limit_covers_the_whole_process_tree(box):
    outcome = box.govern(shell(f"for i in 1 2 3 4; do ({read_file('data')}) & done; wait"), "--limit 8M")
    assert outcome.stats.total("read_bytes") == 8 * MIB
    assert outcome.seconds >= least_seconds(8, per_second=8)


def test_equal_contenders_get_shares_of_the_same_order(box):
    program = python("""
        import os, time
        file = os.open("data", os.O_RDONLY)
        end = time.monotonic() + 1.5
        os.fork() and os.fork()
        calls = 0
        while time.monotonic() < end:
            os.pread(file, 16384, 0)
            calls += 1
        os.write(1, b"%d " % calls)
    """)

    def spread():
        calls = [int(word) for word in box.govern(program, "--limit 4M").stdout.split()]
        assert len(calls) == 3
        return max(calls) / max(min(calls), 1)

    assert is_usually_under(1.5, spread)


def test_a_burst_passes_at_once(box):
    assert box.through([bucket(rate="1K", burst="4M")], read_file("data")).seconds < AT_ONCE


def test_unlimited_counts_and_never_waits(box):
    stats = box.govern(read_file("data"), "--limit unlimited").stats
    assert (stats.total("read_bytes"), stats.total("wait_seconds")) == (2 * MIB, 0)


def test_nothing_passes_while_paused(box):
    process = box.start(weir_run("--limit paused --path .", shell("echo ready; echo text > out")))
    assert process.hear() == "ready"
    assert process.outlasts(0.5)
    assert not any(path.read_text() for path in box.work.glob("out"))


@pytest.mark.parametrize(("outer", "inner"), [("2M", "1T"), ("1T", "2M")])
def test_of_nested_runs_the_tighter_holds(box, outer, inner):
    outcome = box.run(weir_run(f"--limit {outer}", weir_run(f"--limit {inner}", read_file("data"))))
    assert outcome.seconds >= least_seconds(2, per_second=2)


@pytest.mark.parametrize(("mounted", "own"), [("2M", "1T"), ("1T", "2M")])
def test_of_the_daemons_limit_and_a_runs_own_the_tighter_holds(box, daemon, mounted, own):
    box.mount(bucket(rate=mounted))
    assert box.run(weir_run(f"--limit {own}", read_file("data"))).seconds >= least_seconds(2, per_second=2)
    assert box.daemon_stats().total("read_bytes") == 2 * MIB


def test_equal_limits_in_series_give_that_rate_and_not_a_fraction_of_it(box, daemon):
    box.mount(bucket(rate="2M"))
    command = weir_run("--limit 2M --path .", weir_run("--limit 2M --path .", read_file("data")))
    assert is_usually_under(1.8, lambda: box.run(command).seconds)


BULK_IS_DATA = classifier(rule("bulk", path="data"))


@pytest.mark.parametrize(("stack", "channel"), [("1T", "2M"), ("2M", "1T")])
def test_a_request_meets_both_its_channels_rate_and_the_stacks(box, stack, channel):
    outcome = box.through([BULK_IS_DATA, bucket(rate=stack, channels={"bulk": {"rate": channel}})], read_file("data"))
    assert outcome.seconds >= least_seconds(2, per_second=2)


def test_a_channels_rate_leaves_other_channels_alone(box):
    modules = [BULK_IS_DATA, bucket(channels={"bulk": {"rate": "1K"}})]
    assert box.through(modules, write_file("out", MIB)).seconds < AT_ONCE


def test_a_channel_capped_under_an_equal_share_gets_its_cap_when_the_stack_is_full(box):
    """Its cap takes one second. A turn among 25 waiting threads would take six."""
    box.file("other", 64 * KIB)
    program = python(f"""
        import os, subprocess, threading, time
        def read_for_ever(file):
            while True:
                os.pread(file, 16384, 0)
        for _ in range(24):
            threading.Thread(target=read_for_ever, args=[os.open("other", os.O_RDONLY)], daemon=True).start()
        start = time.monotonic()
        subprocess.run({shlex.split(read_file("data"))}, check=True)
        print(time.monotonic() - start)
    """)
    modules = [BULK_IS_DATA, bucket(rate="8M", channels={"bulk": {"rate": "2M"}})]
    assert is_usually_under(2, lambda: float(box.through(modules, program).stdout))
