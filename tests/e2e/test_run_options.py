"""Which files `weir run` governs, through which stacks, and what it reports."""

import pytest

from harness.commands import python, shell, weir_run
from harness.modules import bucket, classifier, rule
from harness.stores import file_stack, mount_point, write_stack
from harness.timing import AT_ONCE, least_seconds
from harness.units import KIB, MIB


@pytest.fixture(autouse=True)
def _files_whose_sizes_tell_them_apart(box):
    box.file("a/file", 1)
    box.file("a/inner/file", 20)
    box.file("ab/file", 300)
    box.file("b/file", 4000)


READ_ALL = "cat a/file a/inner/file ab/file b/file"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--path a", 21),
        ("--path a/", 21),
        ("--path b/../a/./inner", 20),
        ("--path a --path b", 4021),
        ("--path a --path a/inner", 21),
        ("--path a --except a/inner", 1),
        ("--path . --except a --except b", 300),
    ],
)
def test_path_and_except_choose_files_by_whole_components(box, options, expected):
    stats = box.measure(f"--limit 1T {options}", READ_ALL).stats
    assert sum(stats.total("read_bytes", mount) for mount in stats.mounts) == expected


@pytest.mark.parametrize(
    ("path", "opened", "expected"),
    [
        ("a", "to_a/file", 1),
        ("to_a", "a/file", 1),
        ("a", "to_file", 1),
        ("a", "a/to_b/file", 0),
        ("a", "a/../b/file", 0),
    ],
)
def test_paths_are_compared_after_symbolic_links(box, path, opened, expected):
    (box.work / "to_a").symlink_to("a")
    (box.work / "to_file").symlink_to("a/file")
    (box.work / "a/to_b").symlink_to("../b")
    assert box.measure(f"--limit 1T --path {path}", ["cat", opened]).stats.total("read_bytes") == expected


def test_a_relative_path_follows_the_working_directory(box):
    program = python("""
        import os
        for directory in "a", "../b":
            os.chdir(directory)
            open("file", "rb").read()
    """)
    assert box.measure("--limit 1T --path b", program).stats.total("read_bytes") == 4000


def test_without_a_path_every_regular_file_is_governed(box):
    stats = box.measure("--limit 1T", shell("printf 123 > here; printf 45 > ../elsewhere")).stats
    assert stats.mounts == ["fs::/"]
    assert stats.total("write_bytes") == 5


def test_pipes_sockets_devices_proc_and_shared_memory_are_never_governed(box):
    program = python("""
        import os, socket, tempfile
        block = bytes(4096)
        near, far = socket.socketpair()
        shared, name = tempfile.mkstemp(dir="/dev/shm")
        os.unlink(name)
        zero, null = os.open("/dev/zero", os.O_RDONLY), os.open("/dev/null", os.O_WRONLY)
        status = os.open("/proc/self/status", os.O_RDONLY)
        for source, sink in os.pipe(), (near.fileno(), far.fileno()), (zero, null), (status, shared):
            for _ in range(5000):
                os.write(sink, block)
                os.pread(source, 4096, 0) if source == status else os.read(source, 4096)
    """)
    read, written = box.measure("--limit 1T", program).stats.moved
    assert read < 4 * MIB, "more than Python's own modules"
    assert written == 0


def test_a_path_that_does_not_exist_is_an_error(box):
    outcome = box.run("weir run --limit 1M --path misspelt -- touch ran", status=125)
    assert "misspelt" in outcome.stderr
    assert not (box.work / "ran").exists()


def test_a_path_under_which_nothing_was_touched_gets_a_warning(box):
    [warning] = box.run("weir run --limit 1M --path a/inner -- cat b/file").warnings
    assert "a/inner" in warning


def test_a_stack_on_a_missing_directory_gets_a_warning_unless_it_holds_the_files(box):
    missing = write_stack(box, "missing", f"fs::{mount_point(box)}", [{"type": "passthrough"}])
    assert "governs nothing" in box.run(weir_run(["--stack", missing], "true")).stderr
    assert "governs nothing" not in box.run(weir_run(["--stack", file_stack(box)], "true")).stderr


def test_with_no_limit_no_stack_and_no_daemon_it_fails_and_names_both_remedies(box):
    outcome = box.run("weir run -- true", status=125)
    assert "weir daemon" in outcome.stderr
    assert "--limit" in outcome.stderr


def test_a_stack_file_limits_with_no_daemon(box):
    box.file("data", 4 * MIB)
    outcome = box.through([bucket(rate="4MiB/s")], "dd if=data of=/dev/null bs=16K")
    assert outcome.seconds >= least_seconds(4, per_second=4)
    assert outcome.stats.mounts == [box.mount_name]


def test_path_binds_a_stack_file_to_another_directory(box):
    stack = box.stack(bucket(rate="1T"), mount="fs::/usr")
    assert box.measure(["--stack", stack, "--path", "b"], READ_ALL).stats.by_channel("read_bytes") == {"default": 4000}


def test_stack_may_repeat(box):
    mounts = [f"{box.mount_name}/a", f"{box.mount_name}/b"]
    first, second = (box.stack(name=f"{index}.yaml", mount=mount) for index, mount in enumerate(mounts))
    stats = box.measure(["--stack", first, "--stack", second], READ_ALL).stats
    assert [stats.total("read_bytes", mount) for mount in mounts] == [21, 4000]


def test_a_ready_stack_is_found_by_name(box):
    assert box.measure("--stack tenants --path b", READ_ALL).stats.total("read_bytes") == 4000


def test_a_mounted_stack_is_found_by_name_and_bound_to_a_path(box, daemon):
    mount = f"{box.mount_name}/ab"
    box.mount(mount=mount)
    box.run(weir_run(["--stack", mount, "--path", "b"], "cat b/file"))
    assert box.daemon_stats().total("read_bytes") == 4000


def test_an_unknown_stack_is_named(box):
    assert "no-such-stack" in box.run("weir run --stack no-such-stack -- true", status=125).stderr


def test_exempt_programs_are_left_alone(box):
    script = shell("cat a/file; head a/inner/file; tail ab/file >/dev/null; dd if=b/file")
    outcome = box.govern(script, "--limit 1T --exempt cat --exempt head --exempt tail")
    assert outcome.stats.total("read_bytes") == 4000


def test_an_exempt_command_does_not_wait(box):
    box.file("data", MIB)
    assert box.run("weir run --limit 1K --exempt sha256sum -- sha256sum data").seconds < AT_ONCE


@pytest.mark.parametrize(
    ("option", "env", "expected"),
    [
        ("--job option", {"WEIR_JOB": "weir", "SLURM_JOB_ID": "slurm"}, "option"),
        ("", {"WEIR_JOB": "weir", "SLURM_JOB_ID": "slurm"}, "weir"),
        ("", {"SLURM_JOB_ID": "slurm"}, "slurm"),
        ("", {}, "default"),
    ],
)
def test_the_job_comes_from_the_option_then_weir_job_then_slurm(box, option, env, expected):
    rules = classifier(*(rule(job, job=job) for job in ("option", "weir", "slurm")))
    stats = box.through([rules], "env -i cat a/file", option, env=env).stats
    assert stats.by_channel("read_bytes") == {expected: 1}


def test_the_statistics_hold_every_counter(box):
    stats = box.govern("dd if=b/file of=copy bs=1000 count=3 conv=fsync status=none").stats
    assert stats.moved == (3000, 3000)
    assert [stats.total(counter) for counter in ("read_ops", "write_ops", "sync_ops")] == [3, 3, 1]
    assert stats.total("meta_ops") >= 2
    assert stats.total("wait_seconds") == 0
    assert stats.ungoverned == []


def test_the_statistics_hold_the_time_spent_waiting(box):
    box.file("data", 512 * KIB)
    outcome = box.govern("dd if=data of=/dev/null bs=64K", "--limit 512K")
    assert 0.1 < outcome.stats.total("wait_seconds") < outcome.seconds


def test_a_dash_sends_the_summary_to_standard_error(box):
    outcome = box.run("weir run --limit 1T --stats - -- wc -l b/file")
    assert outcome.stdout == box.run("wc -l b/file").stdout
    assert "read" in outcome.stderr.lower()


def test_statistics_that_cannot_be_written_are_a_failure(box):
    assert "missing/stats.json" in box.run("weir run --limit 1T --stats missing/stats.json -- true", status=125).stderr
