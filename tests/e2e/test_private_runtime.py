"""The runtime that `weir run` makes for itself: its life, and hostile surroundings."""

import re
import shlex
import shutil
import signal

import pytest

from harness.commands import NOBODY, as_user, python, read_file, require_root, shell, unshared, weir_run
from harness.runtime import private_directory, world_writable
from harness.stats import Stats
from harness.timing import least_seconds, wait_until
from harness.units import MIB

TELL_RUNTIME = 'echo "$WEIR_RUNTIMES"'
READ_DATA = read_file("data")
ONE_SECOND = least_seconds(1, per_second=1)


@pytest.fixture(autouse=True)
def _data(box):
    box.file("data", MIB)


def wait_until_gone(directory):
    wait_until(lambda: not directory.exists(), f"{directory} is removed")


def with_tmpfs_on(directory, command, size="64m"):
    return unshared("--mount", shell(f"mount -t tmpfs -o size={size} none {directory} && exec {shlex.join(command)}"))


@pytest.mark.parametrize("ending", ["exit", "kill"])
@pytest.mark.parametrize("report", ["", "--stats -"], ids=["alone", "reporting"])
def test_it_leaves_nothing_behind(box, ending, report):
    process = box.start(weir_run(f"--limit 1T {report}", shell(f"{TELL_RUNTIME}; read line")))
    directory = private_directory(process.hear())
    assert directory.stat().st_mode & 0o777 == 0o700
    if ending == "kill":
        process.kill_group()
    else:
        process.finish(stdin="\n")
    wait_until_gone(directory)
    assert list(box.weir_dir.iterdir()) == []


def test_no_process_of_weirs_outlives_the_tree(box):
    def processes_of_this_test():
        # Each has this test's HOME in its environment.
        search = shell(f"grep -lsz '^HOME={box.root}$' /proc/[0-9]*/environ")
        return box.run(search, status=None, env={"HOME": "/"}).stdout.split()

    box.run(weir_run("--limit 1T", READ_DATA))
    wait_until(lambda: not processes_of_this_test(), "the runtime has ended")


def test_it_needs_no_root(box):
    assert box.run(as_user(NOBODY, weir_run("--limit 1M", READ_DATA))).seconds >= ONE_SECOND


@pytest.mark.parametrize("report", ["", "--stats -"], ids=["alone", "reporting"])
def test_a_child_that_outlives_the_command_stays_governed_and_holds_no_pipeline_open(box, report):
    program = python(f"""
        import os, subprocess, time
        print(os.environ["WEIR_RUNTIMES"])
        if os.fork() == 0:
            os.closerange(0, 4096)
            deadline = time.monotonic() + 90
            while not os.path.exists("go") and os.path.exists("data") and time.monotonic() < deadline:
                time.sleep(0.02)
            start = time.monotonic()
            subprocess.run({shlex.split(READ_DATA)}, stdin=subprocess.DEVNULL, check=True)
            os.symlink(str(time.monotonic() - start), "seconds")
    """)
    directory = private_directory(box.run(weir_run(f"--limit 1M --path . {report}", program)).stdout)
    assert directory.exists()

    (box.work / "go").touch()
    wait_until((box.work / "seconds").is_symlink, "the child has read the file")
    assert float((box.work / "seconds").readlink().name) >= ONE_SECOND
    wait_until_gone(directory)


def test_a_stale_environment_is_harmless(box):
    variables = box.run("weir run --limit 1M -- env -0").stdout
    stale = dict(entry.split("=", 1) for entry in variables.split("\0") if entry)
    wait_until_gone(private_directory(stale["WEIR_RUNTIMES"]))
    assert box.run(shell("cat data | wc -c"), env=stale).stdout == f"{MIB}\n"
    assert box.govern(READ_DATA, env=stale).stats.total("read_bytes") == MIB


def test_after_someone_deletes_its_files_later_children_are_governed_or_the_loss_is_reported(box):
    process = box.start(weir_run("--limit 1M", shell(f"{TELL_RUNTIME}; read line; {READ_DATA}")))
    shutil.rmtree(private_directory(process.hear()))
    outcome = process.finish(stdin="\n")
    assert outcome.seconds >= ONE_SECOND or outcome.warnings


def test_a_child_that_changes_user_is_governed_with_nothing_world_writable(box):
    reader = shlex.join(as_user(NOBODY, READ_DATA))
    script = shell(f"{reader}; {TELL_RUNTIME}; read line")
    process = box.start(weir_run(["--limit", "1M", "--path", ".", "--stats", box.stats_file], script))
    assert world_writable(private_directory(process.hear())) == []
    assert process.finish(stdin="\n").seconds >= ONE_SECOND
    assert Stats(box.stats_file.read_text()).total("read_bytes") == MIB


def test_a_server_that_closes_everything_drops_root_and_execs_is_governed(box):
    require_root()
    program = python(f"""
        import os
        os.closerange(3, 1 << 20)
        os.setgid({NOBODY})
        os.setuid({NOBODY})
        os.execve("/bin/sh", ["sh", "-c", "{READ_DATA}"], {{}})
    """)
    assert box.govern(program).stats.total("read_bytes") == MIB


@pytest.mark.parametrize("shortage", ["small /dev/shm", "ulimit -f"])
def test_memory_that_is_not_there_is_125_with_the_size_needed(box, shortage):
    command = weir_run("--limit 1M", "true")
    if shortage == "ulimit -f":
        command = shell(f"ulimit -f 1; exec {shlex.join(command)}")
    else:
        command = with_tmpfs_on("/dev/shm", command, size="64k")
    assert re.search(r"\d ?([KM]iB|bytes)", box.run(command, status=125).stderr)


def test_dockers_64_mib_of_shared_memory_is_enough(box):
    assert box.run(with_tmpfs_on("/dev/shm", weir_run("--limit 1M", READ_DATA), size="64m")).seconds >= ONE_SECOND


def test_it_works_without_proc(box):
    assert box.run(with_tmpfs_on("/proc", weir_run("--limit 1M --path .", READ_DATA))).seconds >= ONE_SECOND


def test_two_runs_with_the_same_pids_in_separate_namespaces_do_not_collide(box):
    def start(reads):
        options = ["--limit", "1T", "--path", ".", "--stats", box.root / f"{reads}.json"]
        script = f"{TELL_RUNTIME}; read line; " + f"{READ_DATA}; " * reads
        return box.start(unshared("--pid --mount-proc", weir_run(options, shell(script))))

    runs = {reads: start(reads) for reads in (1, 2)}
    directories = [private_directory(run.hear()) for run in runs.values()]
    for reads, run in runs.items():
        run.finish(stdin="\n")
        assert Stats((box.root / f"{reads}.json").read_text()).total("read_bytes") == reads * MIB
    for directory in directories:
        wait_until_gone(directory)


def test_as_pid_1_it_limits_and_leaves_nothing_behind(box):
    outcome = box.run(unshared("--pid --mount-proc", weir_run("--limit 1M", shell(f"{TELL_RUNTIME}; {READ_DATA}"))))
    assert outcome.seconds >= ONE_SECOND
    wait_until_gone(private_directory(outcome.stdout))


def test_as_pid_1_it_reaps_orphans(box):
    script = """
        orphan=$(sh -c 'sleep 0.1 >/dev/null & echo $!')
        for attempt in $(seq 1000); do test -e /proc/$orphan || exec echo reaped; sleep 0.01; done
    """
    command = unshared("--pid --mount-proc", weir_run("--limit 1T --stats -", shell(script)))
    assert box.run(command).stdout == "reaped\n"


def test_a_stopped_command_keeps_its_runtime(box):
    process = box.start(weir_run("--limit 1M", shell(f"{TELL_RUNTIME}; read line; {READ_DATA}")))
    directory = private_directory(process.hear())
    process.send_signal(signal.SIGSTOP)
    assert process.outlasts(1)
    assert directory.exists()
    process.send_signal(signal.SIGCONT)
    assert process.finish(stdin="\n").seconds >= 1 + ONE_SECOND
