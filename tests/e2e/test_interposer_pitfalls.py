"""The interposer is a guest in someone else's process. programs/hazards.cc says what each case does."""

import ctypes.util

import pytest

from harness.commands import python, shell
from harness.timing import least_seconds
from harness.units import KIB, MIB

BLOCK = 4 * KIB


@pytest.fixture(autouse=True)
def _data(box):
    box.file("data", BLOCK)


def size_of_output(box):
    return (box.work / "out").stat().st_size


@pytest.mark.parametrize("order", ["{library} $LD_PRELOAD", "$LD_PRELOAD {library}"], ids=["before", "after"])
@pytest.mark.parametrize("guest", ["jemalloc", "early_reader"])
def test_a_library_that_does_io_before_weir_is_ready_does_no_harm(box, guest, order):
    library = ctypes.util.find_library(guest) if guest == "jemalloc" else box.programs / "libearly_reader.so"
    if not library:
        pytest.skip("jemalloc is not installed")
    outcome = box.govern(shell(f'LD_PRELOAD="{order.format(library=library)}" sha256sum data'))
    assert outcome.stderr == ""
    assert outcome.stats.moved == (BLOCK, 0)


@pytest.mark.parametrize("call", ["close", "fclose", "close_range", "closefrom", "syscall"])
def test_a_pipe_that_takes_a_closed_files_number_is_not_charged(box, call):
    assert box.govern(f"hazards reuse_after_{call}").stats.moved == (BLOCK, 0)


def test_a_shell_may_take_any_descriptor_number(box):
    script = """
        exec 3>a 255>b
        for ((number = 4; number < 1024; number++)); do ((number == 255)) || eval "exec $number>&3"; done 2>/dev/null
        echo one >&3; echo three >&255; cat data >/dev/null
    """
    stats = box.govern(["bash", "-c", "ulimit -n $(ulimit -Hn)" + script]).stats
    assert [(box.work / name).read_text() for name in "ab"] == ["one\n", "three\n"]
    assert stats.moved == (BLOCK, 10)


def test_a_threaded_program_may_fork(box):
    assert box.govern("hazards fork_beside_a_busy_thread").stats.moved == (50 * BLOCK, size_of_output(box))


def test_fork_does_not_multiply_leased_tokens(box):
    program = python("""
        import os
        file = os.open("data", os.O_RDONLY)
        for _ in range(10):
            os.pread(file, 1, 0)
        for _ in range(200):
            if os.fork() == 0:
                for _ in range(10):
                    os.pread(file, 1000, 0)
                os._exit(0)
            os.wait()
    """)
    outcome = box.govern(program, "--limit 2MB/s")
    assert outcome.stats.total("read_bytes") == 10 + 2_000_000
    assert outcome.seconds >= least_seconds(2, per_second=2)


def test_dup2_in_a_vfork_child_leaves_the_parents_descriptors_alone(box):
    assert box.govern("hazards dup2_in_a_vfork_child").stats.moved == (BLOCK, 0)


def test_io_in_a_signal_handler_is_counted_and_interrupts_no_wait(box):
    outcome = box.govern("hazards write_in_a_signal_handler", "--limit 1M")
    assert size_of_output(box) > MIB
    assert outcome.stats.moved == (0, size_of_output(box))
    assert outcome.seconds >= least_seconds(1, per_second=1)


@pytest.mark.parametrize("case", ["jump_out_of_a_wait", "cancel_a_waiting_thread"])
def test_calls_after_an_abandoned_wait_are_still_governed(box, case):
    outcome = box.govern(["hazards", case], "--limit 32K")
    assert outcome.stats.moved == (0, size_of_output(box))
    assert outcome.seconds >= least_seconds(7 * BLOCK, per_second=32 * KIB)


def test_errno_is_kept_through_waits(box):
    assert box.govern("hazards check_errno", "--limit 1M").stats.moved == (64 * BLOCK, 0)


def test_a_program_built_with_address_sanitizer_runs_governed(box):
    outcome = box.govern([box.build_reader("sanitized", "gcc -fsanitize=address"), "data"])
    assert (outcome.stdout, outcome.stderr) == (f"{BLOCK}\n", "")
    assert outcome.stats.moved == (BLOCK, 0)


def test_a_program_with_a_seccomp_allow_list_of_common_calls_runs_governed(box):
    assert box.govern("hazards seccomp_with_common_calls", "--limit 1M").stats.moved == (64 * BLOCK, 0)


def test_an_exempt_program_sees_no_system_call_of_weirs(box):
    assert box.govern("hazards seccomp_with_only_its_own_calls", "--limit 1M --exempt hazards").stats.moved == (0, 0)


def test_the_interposer_brings_no_thread_and_no_library_but_itself(box):
    show = shell("ls /proc/$$/task | wc -l; grep -o '[^/]*\\.so[.0-9]*$' /proc/$$/maps | sort -u")
    bare, governed = box.run(show).stdout.split(), box.govern(show).stdout.split()
    assert sorted(governed) == sorted([*bare, "libweir_intercept.so"])
