"""`weir run` as a service's main process: under its seccomp filter, with its sockets, and with its signals."""

import errno
import os
import signal
import socket
import struct

import pytest

from harness.bypass import SIZE, assert_copied_and_counted, require_filter
from harness.commands import arguments, python, read_file, shell, weir_run
from harness.stats import Stats
from harness.timing import AT_ONCE, wait_until

OPTIONAL_CALLS = "pidfd_getfd,pidfd_open,process_vm_readv,process_vm_writev,ptrace,statx,openat2,mincore,timer_create"


def hardened(box, action, calls, options, command, **keywords):
    run = weir_run(arguments("--limit 1T --path", [box.work, "--stats", box.stats_file], options), command)
    outcome = box.run(arguments(["hardened", action, calls], run), **keywords)
    outcome.stats = Stats(box.stats_file.read_text())
    return outcome


@pytest.mark.parametrize("action", ["kill", "errno"])
class TestUnderAFilter:
    @pytest.fixture(autouse=True)
    def _data(self, box):
        box.file("data", SIZE)

    def test_a_static_program_runs_and_is_named_where_seccomp_is_forbidden(self, box, action):
        assert "bypass-static is not governed" in hardened(box, action, "seccomp", "", "bypass-static plain").stderr
        hardened(box, action, "seccomp", "--strict", "bypass-static plain", status=125)

    @pytest.mark.parametrize("calls", ["pidfd_getfd", OPTIONAL_CALLS + ",close_range"])
    def test_a_static_programs_copy_is_governed_without_the_calls_for_debuggers(self, box, action, calls):
        require_filter(box)
        outcome = hardened(box, action, calls, "--strict", "stoppable-static copy")
        assert_copied_and_counted(box, outcome)

    def test_a_dynamic_program_is_governed_without_the_calls_that_it_does_not_make_itself(self, box, action):
        outcome = hardened(box, action, OPTIONAL_CALLS, "--strict", shell("dd status=none <data >copy"))
        assert_copied_and_counted(box, outcome)

    def test_so_is_one_that_has_the_variables_of_weir_env(self, box, daemon, action):
        box.mount()
        variables = box.run("weir env --raw").stdout.splitlines()
        box.run(arguments(["hardened", action, OPTIONAL_CALLS, "env", *variables], read_file("data")))
        assert box.daemon_stats().moved == (SIZE, 0)

    def test_doctor_says_what_is_forbidden(self, box, action):
        report = box.run(f"hardened {action} seccomp,io_uring_setup,io_setup weir doctor").stdout
        refused = [line.split("  ")[0] for line in report.splitlines() if "  no  " in line]
        assert {"seccomp notification", "io_uring", "libaio"} <= set(refused)


def test_a_supervisor_that_the_filter_would_kill_is_not_started(box):
    require_filter(box)
    box.file("data", SIZE)
    assert "supervisor" in hardened(box, "kill", "tkill", "--strict", "bypass-static plain", status=125).stderr


@pytest.mark.parametrize("options", ["--path .", "--stats -"])
def test_notifications_come_from_the_main_process(box, options):
    manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    manager.settimeout(AT_ONCE)
    manager.bind(str(box.root / "notify"))
    service = python("""
        import os, socket
        manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        manager.connect(os.environ["NOTIFY_SOCKET"].replace("@", "\\0"))
        manager.send(b"MAINPID=%d\\nREADY=1\\n" % os.getpid())
        input()
        socket.send_fds(manager, [b"FDSTORE=1"], [os.open("/dev/null", os.O_RDONLY)])
    """)
    process = box.start(weir_run(f"--limit 1T {options}", service), env={"NOTIFY_SOCKET": manager.getsockname()})

    def receive():
        text, control, *_ = manager.recvmsg(4096, 4096)
        parts = {kind: data for _, kind, data in control}
        assert struct.unpack("iII", parts[socket.SCM_CREDENTIALS])[0] == process.pid
        return text.decode(), len(parts.get(socket.SCM_RIGHTS, b"")) // 4

    assert receive() == (f"MAINPID={process.pid}\nREADY=1\n", 0)
    process.finish(stdin="\n")
    assert receive() == ("FDSTORE=1", 1)


def test_activated_sockets_and_the_watchdog_are_the_commands(box):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(box.root / "service"))
    listener.listen()
    service = python("""
        import os
        print(os.environ["LISTEN_PID"] == os.environ["WATCHDOG_PID"] == str(os.getpid()))
        os.close(3)
        input()
    """)
    manager = ["sh", "-c", 'exec 3<&2 2>&1; LISTEN_PID=$$ WATCHDOG_PID=$$ LISTEN_FDS=1 exec "$@"', "sh"]
    process = box.start(arguments(manager, weir_run("--limit 1T --path .", service)), stderr=listener)
    listener.close()
    assert process.hear() == "True"

    def is_refused():
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as client:
            return client.connect_ex(str(box.root / "service")) == errno.ECONNREFUSED

    wait_until(is_refused, "nobody holds the socket that the command has closed")
    process.finish(stdin="\n")


SIGNAL_COUNTER = python("""
    import signal
    both = [signal.SIGTERM, signal.SIGRTMIN]
    signal.pthread_sigmask(signal.SIG_BLOCK, both)
    print("ready")
    while input():
        count = 0
        while signal.sigtimedwait(both, 0.3 if count else 10):
            count += 1
        print(count)
    open("data").read()
""")


def test_a_signal_reaches_the_command_once_however_it_is_sent(box):
    box.file("data", 0)
    process = box.start(weir_run("--limit 1T --path .", SIGNAL_COUNTER))
    assert process.hear() == "ready"
    # Real-time signals queue, so two cannot merge into one.
    for number in signal.SIGRTMIN, signal.SIGTERM:
        for send in os.killpg, os.kill:
            process.say("count")
            send(process.pid, number)
            assert process.hear() == "1", (number, send)
    process.finish(stdin="\n")


def test_stopping_the_whole_service_signals_the_command_once_and_keeps_the_statistics(box):
    (box.work / "data").write_text("text")
    process = box.start(weir_run(["--limit", "1T", "--path", ".", "--stats", box.stats_file], SIGNAL_COUNTER))
    assert process.hear() == "ready"
    process.say("count")
    # As systemd does: first the main process, and then each other one in the cgroup.
    members = sorted(processes_with(f"HOME={box.root}"), key=lambda member: member != process.pid)
    assert len(members) == 4
    for member in members:
        os.kill(member, signal.SIGTERM)
    assert process.hear() == "1"
    process.finish(stdin="\n")
    assert Stats(box.stats_file.read_text()).moved == (4, 0)


def processes_with(variable):
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/environ", "rb") as environment:
                if variable.encode() in environment.read().split(b"\0"):
                    yield int(pid)
        except OSError:
            continue
