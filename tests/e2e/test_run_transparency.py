"""`weir run` is as transparent as `env`, whether it becomes the command or stays to report."""

import json
import os
import signal

import pytest

from harness.commands import python, shell, weir_run
from harness.units import MIB


@pytest.fixture(params=["", "--stats stats.json"], ids=["alone", "reporting"])
def wrap(request):
    return lambda command, limit="1T": weir_run(f"--limit {limit} {request.param}", command)


@pytest.mark.parametrize("status", [0, 1, 42, 255])
def test_the_exit_status_passes_through(box, wrap, status):
    assert box.run(wrap(shell(f"exit {status}")), status=None).status == status


@pytest.mark.parametrize("fatal", [signal.SIGTERM, signal.SIGKILL, signal.SIGUSR1])
def test_a_fatal_signal_passes_through(box, wrap, fatal):
    assert box.run(wrap(shell(f"kill -{fatal.value} $$")), status=None).status == -fatal


def test_the_streams_pass_through_with_nothing_added(box, wrap):
    outcome = box.run(wrap(shell("cat; echo error >&2")), stdin="input\n")
    assert (outcome.stdout, outcome.stderr) == ("input\n", "error\n")


def test_arguments_pass_through_untouched(box, wrap):
    outcome = box.run(wrap(["printf", "[%s]", "--limit", "", "a b", "--", "[x,y]", "--help"]))
    assert outcome.stdout == "[--limit][][a b][--][[x,y]][--help]"


def test_an_option_that_is_taken_as_a_value_is_named(box):
    outcome = box.run(weir_run("--limit 1T --job --strict", "true"))
    assert outcome.stderr == 'weir: warning: --job has taken "--strict" as its NAME\n'


def test_a_terminal_passes_through(box, wrap):
    controller, terminal = os.openpty()
    process = box.start(wrap(shell("test -t 0 && echo terminal")), stdin=terminal)
    os.close(terminal)
    assert process.finish().stdout == "terminal\n"
    os.close(controller)


def test_a_signal_sent_to_weir_reaches_the_command(box, wrap):
    program = python("""
        import signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        print("ready")
        signal.sigwait([signal.SIGTERM])
        sys.exit(7)
    """)
    process = box.start(wrap(program))
    assert process.hear() == "ready"
    process.terminate()
    process.finish(status=7)


def test_ignored_and_blocked_signals_are_as_without_weir(box, wrap):
    show = ["grep", "-E", "^Sig(Blk|Ign|Cgt)", "/proc/self/status"]
    assert box.run(["nohup", *wrap(show)]).stdout == box.run(["nohup", *show]).stdout


def test_the_command_inherits_no_child(box, wrap):
    assert "ChildProcessError" in box.run(wrap(python("import os; os.waitpid(-1, os.WNOHANG)")), status=1).stderr


def test_the_first_file_opened_gets_the_same_descriptor_as_without_weir(box, wrap):
    assert box.run(wrap(python("import os; print(os.open('/dev/null', os.O_RDONLY))"))).stdout == "3\n"


CLOSED_STREAMS = pytest.mark.parametrize("streams", ["0", "1", "2", "012"])


def with_closed(streams, command):
    return [*shell('exec "$@" ' + " ".join(f"{stream}<&-" for stream in streams)), "sh", *command]


@CLOSED_STREAMS
def test_a_closed_stream_stays_closed(box, wrap, streams):
    probe = shell("for n in 0 1 2; do test -e /proc/self/fd/$n || closed=$closed$n; done; echo $closed >closed")
    box.run(with_closed(streams, wrap(probe)))
    assert (box.work / "closed").read_text() == streams + "\n"


@CLOSED_STREAMS
def test_no_report_takes_the_place_of_a_closed_stream(box, streams):
    box.file("data", MIB)
    reports = ["--stats", "stats.json", "--output", "profile.json", "--trace", "trace.json"]
    box.run(with_closed(streams, ["weir", "profile", "--limit", "1T", *reports, "--", "cp", "data", "copy"]))
    for name in reports[1::2]:
        assert json.loads((box.work / name).read_text()), name


def test_a_small_limit_on_the_stack_is_enough(box, wrap):
    assert box.run([*shell('ulimit -s 64; exec "$@"'), "sh", *wrap(["echo", "ran"])]).stdout == "ran\n"


def test_a_missing_command_is_127(box, wrap):
    assert "no-such-program" in box.run(wrap("no-such-program"), status=127).stderr


def test_a_command_that_cannot_be_executed_is_126(box, wrap):
    box.file("plain", 10)
    assert "plain" in box.run(wrap("./plain"), status=126).stderr


@pytest.mark.parametrize("options", ["--limit fast -- true", "--frobnicate -- true", "--limit 1M"])
def test_weirs_own_failure_is_125(box, options):
    assert box.run(f"weir run {options}", status=125).stderr


def test_the_command_keeps_the_pid(box):
    process = box.start(weir_run("--limit 1T", shell("echo $$")))
    assert int(process.finish().stdout) == process.pid


def test_ctrl_c_ends_a_wait_at_once(box, wrap):
    box.file("data", MIB)
    process = box.start(wrap(shell("echo ready; exec sha256sum data"), limit="1K"))
    assert process.hear() == "ready"
    assert process.outlasts(0.3)
    os.killpg(process.pid, signal.SIGINT)
    process.finish(status=-signal.SIGINT)
