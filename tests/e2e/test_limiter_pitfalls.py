"""Requests, rates and clocks that rate limiters are known to get wrong."""

import filecmp
import os
import signal
import time
from pathlib import Path

import pytest

from harness.commands import arguments, python, read_file, shell, unshared, weir_run
from harness.modules import bucket
from harness.timing import AT_ONCE, is_usually_under, least_seconds, wait_until
from harness.units import KIB, MIB

YEAR_SECONDS = 365 * 24 * 3600


@pytest.fixture(params=["", "oflag=append conv=notrunc", "oflag=direct"], ids=["plain", "append", "direct"])
def write_flags(request, box):
    if box.run(f"dd if=/dev/zero of=../trial bs=4K count=1 {request.param}", status=None).status != 0:
        pytest.skip(f"the file system refuses {request.param}")
    return request.param


def test_a_write_larger_than_the_burst_is_limited_and_arrives_whole(box, write_flags):
    source = box.file("../source", 16 * MIB)
    outcome = box.govern(f"dd if={source} of=out bs=16M {write_flags}", "--limit 16M")
    assert outcome.seconds >= least_seconds(16, per_second=16)
    assert "1+0 records out" in outcome.stderr
    assert outcome.stats.moved == (0, 16 * MIB)
    assert filecmp.cmp(source, box.work / "out", shallow=False)


def test_a_huge_write_neither_stalls_a_small_reader_nor_leaves_its_debt_when_killed(box, daemon, write_flags):
    box.file("small", 16 * KIB)
    box.mount(bucket(rate="4M"))
    small_reader = weir_run("", read_file("small", call_size="4K"))
    writer = box.start(weir_run("", f"dd if=/dev/zero of=out bs=256M count=1 {write_flags}"))
    accounting = Path(f"/proc/{writer.pid}/io")
    wait_until(lambda: int(accounting.read_text().split()[1]) >= 256 * MIB, "dd has filled its buffer")

    assert box.run(small_reader).seconds < AT_ONCE
    writer.kill()
    seconds = writer.finish(status=-signal.SIGKILL).seconds
    assert (box.work / "out").stat().st_size <= (4 * seconds + 2) * MIB
    assert box.run(small_reader).seconds < AT_ONCE


@pytest.mark.parametrize(
    ("command", "moved"),
    [(shell("cat tiny > out"), (10, 10)), (python("import os; os.read(os.open('tiny', 0), 1 << 30)"), (10, 0))],
    ids=["copy_file_range", "read"],
)
def test_a_request_waits_only_for_the_bytes_that_it_moves(box, command, moved):
    box.file("tiny", 10)
    outcome = box.govern(command, "--limit 1K")
    assert outcome.stats.moved == moved
    assert outcome.seconds < AT_ONCE


def test_failed_reads_cost_no_bytes(box):
    box.file("data", 4 * KIB)
    program = python("""
        import contextlib, os
        file = os.open("data", os.O_WRONLY)
        for _ in range(2000):
            with contextlib.suppress(OSError):
                os.read(file, 4096)
    """)
    outcome = box.govern(program, "--limit 100K")
    assert outcome.stats.moved == (0, 0)
    assert outcome.seconds < AT_ONCE


@pytest.mark.parametrize("rate", ["3G", "4T", "16T"])
def test_a_high_rate_in_small_calls_loses_no_byte_and_never_sticks(box, rate):
    box.file("data", 16 * MIB)
    outcome = box.govern(read_file("data", call_size=512), f"--limit {rate}")
    assert outcome.stats.total("read_bytes") == 16 * MIB
    assert outcome.seconds < AT_ONCE


def test_a_hundred_bytes_a_second_is_honoured(box):
    box.file("data", 100)
    seconds = box.govern(read_file("data", call_size=2), "--limit 100").seconds
    assert least_seconds(100, per_second=100) <= seconds < AT_ONCE


def test_half_a_call_a_second_is_honoured(box):
    box.file("data", 2)
    seconds = box.govern("dd if=data of=/dev/null bs=1 count=2", "--iops 0.5").seconds
    assert least_seconds(1, per_second=0.5) <= seconds < AT_ONCE


@pytest.mark.parametrize("rate", ["1e30", "1e-9", "17T"])
def test_a_rate_out_of_range_is_refused_with_the_range(box, rate):
    message = box.run(f"weir run --limit {rate} -- true", status=125).stderr
    assert "16TiB/s" in message.replace(" ", "")


def read_after_a_line_of_input(threads=1):
    """Each thread reads a little, so that it may hold a lease. Later they read 8 MB in all, and the time is printed."""
    return python(f"""
        import os, threading, time
        file = os.open("data", os.O_RDONLY)
        barrier = threading.Barrier({threads} + 1)
        def read():
            os.pread(file, 1, 0)
            os.pread(file, 1, 0)
            barrier.wait()
            barrier.wait()
            for _ in range(2000 // {threads}):
                os.pread(file, 4000, 0)
        threads = [threading.Thread(target=read) for _ in range({threads})]
        for thread in threads:
            thread.start()
        barrier.wait()
        print("idle")
        input()
        start = time.monotonic()
        barrier.wait()
        for thread in threads:
            thread.join()
        print(time.monotonic() - start)
    """)


@pytest.mark.parametrize(("threads", "state"), [(1, "asleep"), (500, "asleep"), (1, "stopped")])
def test_idle_time_earns_no_more_than_the_burst(box, threads, state):
    box.file("data", 4000)
    process = box.start(weir_run("--limit 8MB/s --path .", read_after_a_line_of_input(threads)))
    assert process.hear() == "idle"
    if state == "stopped":
        process.send_signal(signal.SIGSTOP)
    time.sleep(1)
    process.send_signal(signal.SIGCONT)
    assert float(process.finish(stdin="go\n").stdout) >= least_seconds(8, per_second=8)


def a_year_ahead(command):
    return unshared(f"--time --monotonic {YEAR_SECONDS} --boottime {YEAR_SECONDS}", command)


def test_a_bucket_that_looks_a_year_old_still_limits(box):
    box.file("data", 4 * MIB)
    seconds = box.run(weir_run("--limit 4M", a_year_ahead(read_file("data")))).seconds
    assert least_seconds(4, per_second=4) <= seconds < AT_ONCE


@pytest.mark.parametrize("clock", ["faketime", "time namespace"])
def test_a_client_with_a_wrong_clock_leaves_another_its_share(box, daemon, clock):
    box.require("faketime")
    box.file("data", 2 * MIB)
    box.mount(bucket(rate="4M"))
    reader = python("""
        import os
        file = os.open("data", os.O_RDONLY)
        os.pread(file, 16384, 0)
        print(os.getpid())
        while True:
            os.pread(file, 16384, 0)
    """)
    rival = box.start(
        weir_run("", arguments("faketime -f +365d", reader) if clock == "faketime" else a_year_ahead(reader))
    )
    reader_pid = int(rival.hear())

    assert least_seconds(2, per_second=4) <= box.run(weir_run("", read_file("data"))).seconds < AT_ONCE
    # The reader alone, so that faketime can remove its files from /dev/shm.
    os.kill(reader_pid, signal.SIGTERM)
    rival.finish(status=None)


def test_oversleeping_beside_busy_loops_does_not_lower_the_rate(box):
    """Each call is worth 24 microseconds, and the shortest sleep takes several times as long."""
    box.file("data", 20 * MIB)
    for _ in range(2):
        box.start(shell("while :; do :; done"))
    assert is_usually_under(2.5, lambda: box.govern(read_file("data", call_size=512), "--limit 20M").seconds)
