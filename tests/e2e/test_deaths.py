"""Any process, the daemon too, may be killed or stopped anywhere."""

import signal

import pytest

from harness.commands import python, read_file, weir_run
from harness.modules import bucket
from harness.timing import AT_ONCE, least_seconds, wait_until
from harness.units import MIB

READER = weir_run("", read_file("data"))


@pytest.fixture(autouse=True)
def _a_file_that_takes_a_second(box, daemon):
    box.file("data", 4 * MIB)
    box.mount(bucket(rate="4M"))


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_clients_struck_while_they_wait_hold_nobody_up(box, blow):
    with open(box.work / "sparse", "wb") as sparse:
        sparse.truncate(1024 * MIB)
    for call_size in "512", "64K", "256M":
        victim = box.start(weir_run("", read_file("sparse", call_size)))
        assert victim.outlasts(0.3)
        victim.send_signal(blow)
    assert least_seconds(4, per_second=4) <= box.run(READER).seconds < AT_ONCE


def test_a_client_that_was_stopped_for_a_while_goes_on_and_is_still_counted(box):
    client = box.start(READER)
    wait_until(lambda: box.daemon_stats().total("read_bytes") > 0, "the client reads")
    client.send_signal(signal.SIGSTOP)
    assert box.run(READER).seconds < AT_ONCE
    client.send_signal(signal.SIGCONT)
    client.finish()
    assert box.daemon_stats().total("read_bytes") == 2 * 4 * MIB


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
@pytest.mark.parametrize("who", ["itself", "a new child"])
def test_without_the_daemon_a_program_goes_on_under_its_last_limits(box, daemon, blow, who):
    read = "[file.read(16384) for _ in range(256)]" if who == "itself" else f"os.system('{read_file('data')}')"
    program = python(f"""
        import os, time
        file = open("data", "rb", buffering=0)
        print("ready")
        input()
        start = time.monotonic()
        {read}
        print(time.monotonic() - start)
    """)
    process = box.start(weir_run("", program))
    assert process.hear() == "ready"
    daemon.send_signal(blow)
    assert least_seconds(4, per_second=4) <= float(process.finish(stdin="\n").stdout) < AT_ONCE
