"""A program that the loader will not put under Weir works, and is named; or is refused under --strict."""

import os

import pytest

from harness.bypass import require_filter
from harness.commands import NOBODY, arguments, as_user, require_root, shell, weir_run
from harness.stats import Stats

COMPILERS = {"static": "gcc -static", "static-pie": "gcc -static-pie", "32-bit": "gcc -m32", "musl": "musl-gcc"}
UNUSED_USER = 54321
PRELOAD = "--limit 1T --intercept preload"


@pytest.fixture(autouse=True)
def _data(box):
    box.file("data", 1000)


@pytest.fixture(params=COMPILERS)
def loner(request, box):
    return box.build_reader("loner", COMPILERS[request.param])


def privileged_reader(box, name, privilege):
    require_root()
    if os.statvfs(box.root).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary directory is mounted nosuid")
    program = box.build_reader(name)
    if privilege == "setuid":
        os.chown(program, UNUSED_USER, -1)
        program.chmod(0o4755)
    elif box.run(["sh", "-c", 'setcap cap_net_bind_service=ep "$0"', program], status=None).status != 0:
        pytest.skip("file capabilities cannot be set here")
    return program


def as_grandchild_three_times(program):
    return shell(f"for i in 1 2 3; do sh -c '{program} data; exit $?' || exit; done")


def assert_named_once(outcome, stats, runs):
    assert outcome.stdout == "1000\n" * runs
    [warning] = outcome.stderr.splitlines()
    assert warning.startswith("weir: ")
    assert "loner" in warning
    [entry] = stats.ungoverned
    assert entry["program"].endswith("loner")
    assert entry["reason"]
    assert entry["count"] == runs


def test_an_ungovernable_command_works_and_is_named(box, loner):
    outcome = box.measure(PRELOAD, [loner, "data"])
    assert_named_once(outcome, outcome.stats, runs=1)


def test_an_ungovernable_grandchild_works_and_is_named_once_however_often_it_runs(box, loner):
    outcome = box.measure(PRELOAD, as_grandchild_three_times(loner))
    assert_named_once(outcome, outcome.stats, runs=3)


@pytest.mark.parametrize("privilege", ["setuid", "setcap"])
def test_a_privileged_grandchild_works_and_is_named_once(box, privilege):
    program = privileged_reader(box, "loner", privilege)
    box.give_to(NOBODY)
    options = ["--limit", "1T", "--stats", box.stats_file]
    outcome = box.run(as_user(NOBODY, weir_run(options, as_grandchild_three_times(program))))
    assert_named_once(outcome, Stats(box.stats_file.read_text()), runs=3)


def test_the_warning_about_sudo_says_to_put_it_first(box):
    stand_in = privileged_reader(box, "sudo", "setuid")
    [warning] = box.run(as_user(NOBODY, weir_run("--limit 1T", [stand_in, "data"]))).warnings
    assert "sudo weir run" in warning


def test_a_script_whose_interpreter_is_ungovernable_is_reported(box):
    script = box.root / "script"
    script.write_text(f"#!{box.build_reader('loner', COMPILERS['static'])}\n")
    script.chmod(0o755)
    outcome = box.measure(PRELOAD, [script])
    assert len(outcome.warnings) == len(outcome.stats.ungoverned) == 1


def test_strict_refuses_an_ungovernable_command(box, loner):
    outcome = box.run(weir_run(f"{PRELOAD} --strict", [loner, "data"]), status=125)
    assert outcome.stdout == ""
    assert "loner" in outcome.stderr


def test_strict_fails_the_exec_of_an_ungovernable_descendant(box, loner):
    outcome = box.run(weir_run(f"{PRELOAD} --strict", arguments("env -i", [loner, "data"])), status=126)
    assert outcome.stdout == ""
    assert "Permission denied" in outcome.stderr


def test_strict_lets_governable_programs_run(box):
    assert box.govern(shell("cat data | wc -c"), "--limit 1T --strict").stats.total("read_bytes") == 1000


def test_an_exempt_program_is_neither_refused_nor_warned_about(box, loner):
    outcome = box.run(weir_run(f"{PRELOAD} --strict --exempt loner", as_grandchild_three_times(loner)))
    assert (outcome.stdout, outcome.stderr) == ("1000\n" * 3, "")


def test_a_32_bit_program_is_beyond_the_filter_too(box):
    require_filter(box)
    loner = box.build_reader("loner", COMPILERS["32-bit"])
    for command in [loner, "data"], ["bypass-static", "exec", loner, "data"]:
        outcome = box.measure("--limit 1T", command)
        assert_named_once(outcome, outcome.stats, runs=1)
