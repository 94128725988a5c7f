"""What a Slurm job inherits from the job that submits it. The prolog is run as slurmstepd runs it, with no Slurm."""

import pytest

from harness.bypass import require_filter
from harness.commands import arguments, read_file, shell, weir_run
from harness.modules import classifier, rule
from harness.units import KIB

READ = read_file("data")


@pytest.fixture(autouse=True)
def _stack(box, daemon):
    box.file("data", KIB)
    box.mount(classifier({"match": {"account": "other"}, "channel": "other"}, rule("jobs", job="*") | {"per": "job"}))


def job_environment(box, job, submitted_with=None, options="", **variables):
    environment = (submitted_with or {}) | {"SLURM_JOB_ID": str(job)} | variables
    lines = box.run(arguments([box.prefix / "share/weir/slurm-task-prolog"], options), env=environment).stdout
    assert lines
    assert all(line.startswith("export ") for line in lines.splitlines()), lines
    return environment | dict(line.removeprefix("export ").split("=", 1) for line in lines.splitlines())


def environment_seen_by(box, command, environment):
    """What sbatch would take with it, if it were `command` that ran it."""
    entries = box.run(arguments(command, "env -0"), env=environment).stdout.split("\0")[:-1]
    return dict(entry.split("=", 1) for entry in entries)


def charged(box):
    return box.daemon_stats().by_channel("read_bytes")


@pytest.mark.parametrize("submitter", ["env", "env env -i", "weir run --job etl --", "weir run --limit 1T --"])
def test_a_job_is_not_charged_to_the_job_that_submitted_it(box, submitter):
    parent = job_environment(box, 1, SLURM_JOB_ACCOUNT="other")
    inherited = environment_seen_by(box, submitter, parent)
    child = job_environment(box, 2, inherited, SLURM_JOB_ACCOUNT="own")
    assert child["WEIR_RUNTIMES"].count("dir=") == 1
    outcome = box.run(READ, env=child)
    assert (charged(box), outcome.stderr) == ({"jobs/2": KIB}, "")


@pytest.mark.parametrize("door", ["auto", "seccomp"])
def test_a_job_keeps_its_name_through_an_empty_environment_until_another_job_begins(box, door):
    if door == "seccomp":
        require_filter(box)
    script = shell(f"env -i {READ}; env -i env SLURM_JOB_ID=2 {READ}; SLURM_JOB_ID=3 {READ}")
    box.run(weir_run(f"--intercept {door}", script), env={"SLURM_JOB_ID": "1"})
    assert charged(box) == {"jobs/1": KIB, "jobs/2": KIB, "jobs/3": KIB}


def test_a_name_that_the_user_gives_a_job_holds(box):
    inherited = environment_seen_by(box, "weir run --job etl --", job_environment(box, 1))
    box.run(READ, env=job_environment(box, 2, inherited, WEIR_JOB="chosen"))
    assert charged(box) == {"jobs/chosen": KIB}


@pytest.mark.parametrize("submitter", ["env", "weir run --strict --"])
def test_a_job_can_submit_itself_for_ever(box, submitter):
    environment, sizes = {}, []
    for job in range(100, 120):
        environment = environment_seen_by(box, submitter, job_environment(box, job, environment))
        sizes.append(len(environment["WEIR_RUNTIMES"]))
    assert sizes[0] == sizes[-1]
    assert (box.run(READ, env=environment).stderr, charged(box)) == ("", {"jobs/119": KIB})


def test_so_can_a_shell_that_evaluates_weir_env(box):
    script = box.root / "again"
    script.write_text(f'eval "$(weir env 2>/dev/null)"; [ $1 = 0 ] && exec {READ}; exec sh $0 $(($1 - 1))')
    assert (box.run(["sh", script, 20]).stderr, charged(box)) == ("", {"default": KIB})


def test_an_older_cxx_library_in_the_jobs_path_stops_neither_the_prolog_nor_weir(box):
    box.run(["gcc", "-shared", "-x", "c", "/dev/null", "-o", box.root / "libstdc++.so.6"])
    environment = job_environment(box, 1, LD_LIBRARY_PATH=str(box.root))
    assert box.run(weir_run("", "printenv LD_LIBRARY_PATH"), env=environment).stdout == f"{box.root}\n"


def test_the_tasks_of_an_array_can_be_one_job(box):
    for task in 8, 9:
        box.run(READ, env=job_environment(box, task, options="--whole-array", SLURM_ARRAY_JOB_ID="7"))
    box.run(READ, env=job_environment(box, 10, SLURM_ARRAY_JOB_ID="7"))
    box.run(READ, env=job_environment(box, 11, options="--whole-array"))
    assert charged(box) == {"jobs/7": 2 * KIB, "jobs/10": KIB, "jobs/11": KIB}


def test_a_plain_job_that_an_arrays_task_submits_is_not_part_of_the_array(box):
    environment = job_environment(box, 8, options="--whole-array", SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID="1")
    # A step of the task, a job that it submits, and a job which that one submits.
    for job in 8, 20, 21:
        environment = job_environment(box, job, environment_seen_by(box, "env", environment), "--whole-array")
        box.run(READ, env=environment)
    box.run(READ, env=job_environment(box, 31, environment, "--whole-array", SLURM_ARRAY_JOB_ID="30"))
    assert charged(box) == {"jobs/7": KIB, "jobs/20": KIB, "jobs/21": KIB, "jobs/30": KIB}


def test_a_name_that_the_user_gives_an_array_holds(box):
    box.run(READ, env=job_environment(box, 8, options="--whole-array", SLURM_ARRAY_JOB_ID="7", WEIR_JOB="chosen"))
    assert charged(box) == {"jobs/chosen": KIB}


def test_a_name_from_outside_slurm_holds_in_the_jobs_that_are_submitted_under_it(box):
    box.run(READ, env=job_environment(box, 1, environment_seen_by(box, "weir run --job campaign --", {})))
    assert charged(box) == {"jobs/campaign": KIB}


@pytest.mark.parametrize("door", ["auto", "seccomp"])
def test_a_job_that_unsets_its_id_is_not_charged_to_its_submitter(box, door):
    if door == "seccomp":
        require_filter(box)
    parent = job_environment(box, 1, SLURM_JOB_ACCOUNT="other")
    inherited = environment_seen_by(box, "env -u SLURM_JOB_ID -u SLURM_JOB_ACCOUNT", parent)
    box.run(weir_run(f"--intercept {door}", f"env -u SLURM_JOB_ID {READ}"), env=job_environment(box, 2, inherited))
    assert charged(box) == {"jobs/2": KIB}


def test_a_static_program_starts_with_another_c_library_in_its_path(box):
    require_filter(box)
    for name in "libc.so.6", "libseccomp.so.2":
        box.run(["gcc", "-shared", "-nostdlib", "-x", "c", "/dev/null", "-o", box.root / name])
    box.run(
        weir_run("--strict", ["env", f"LD_LIBRARY_PATH={box.root}", box.build_reader("static", "gcc -static"), "data"])
    )
    assert charged(box) == {"default": KIB}


def test_env_can_exempt_a_program_and_forbid_the_filter(box):
    static = shell("bypass-static exec /bin/grep Seccomp: /proc/self/status")
    bare = box.run(static).stdout
    exempt = job_environment(box, 1, job_environment(box, 1), options="--exempt bypass-static --exempt dd")
    outcome = box.run(static, env=exempt)
    assert (outcome.stdout, outcome.stderr) == (bare, "")
    box.run(READ, env=exempt)
    assert charged(box) == {}
    outcome = box.run(static, env=job_environment(box, 2, options="--intercept preload"))
    assert outcome.stdout == bare
    assert "bypass-static is not governed" in outcome.stderr
    assert "--intercept" in box.run("weir env --intercept filter", status=2).stderr
