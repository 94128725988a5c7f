"""`weir run` as a service's main process: under its seccomp filter, with its sockets, and with its signals."""

import errno
import os
import signal
import socket
import struct

import pytest

from harness.bypass import SIZE, assert_copied_and_counted, require_filter
from harness.caching import backdate
from harness.commands import arguments, python, read_file, shell, unshared, weir_run
from harness.stats import Stats
from harness.stores import file_stack, mount_point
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

    def test_a_supervised_program_leaves_a_cached_copy_without_kcmp(self, box, action):
        require_filter(box)
        (box.work / "small").write_text("text")
        backdate(box.work)
        program = python("""
            import fcntl
            first, second = open("small"), open("small")
            fcntl.flock(first, fcntl.LOCK_SH)
            print(first.read(), second.read())
        """)
        outcome = hardened(box, action, "kcmp", ["--intercept", "seccomp", "--cache", box.root / "cache"], program)
        assert (outcome.stdout, outcome.stderr) == ("text text\n", "")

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


def test_a_command_in_another_network_namespace_can_notify(box):
    manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.settimeout(AT_ONCE)
    manager.bind(str(box.root / "notify"))
    service = python("""
        import os, socket
        print(name := os.environ["NOTIFY_SOCKET"])
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"READY=1", name.replace("@", "\\0"))
    """)
    outcome = box.govern(unshared("--net", service), env={"NOTIFY_SOCKET": manager.getsockname()})
    assert manager.recv(100) == b"READY=1"
    assert not os.path.exists(outcome.stdout.strip())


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
    import os, signal, sys
    if sys.argv[1:]:
        os.setpgid(0, 0)
    both = [signal.SIGTERM, signal.SIGRTMIN]
    signal.pthread_sigmask(signal.SIG_BLOCK, both)
    print("ready")
    while expected := input():
        count = 0
        while signal.sigtimedwait(both, 10 if count < int(expected) else 0.3):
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
            process.say("1")
            send(process.pid, number)
            assert process.hear() == "1", (number, send)
    process.finish(stdin="\n")


def service_members(box, process, cleaners=0):
    """In the order in which systemd signals them: first the main process, and then each other one in the cgroup."""

    def members():
        return sorted(processes_with(f"HOME={box.root}"), key=lambda member: member != process.pid)

    # weir, the runtime, the command and two witnesses.
    count = 5 + cleaners
    wait_until(lambda: len(members()) == count and len(set(map(os.getpgid, members()))) >= 3, "all have started")
    return members()


def test_stopping_the_whole_service_signals_the_command_once_and_keeps_the_statistics(box):
    (box.work / "data").write_text("text")
    process = box.start(weir_run(["--limit", "1T", "--path", ".", "--stats", box.stats_file], SIGNAL_COUNTER))
    assert process.hear() == "ready"
    process.say("1")
    for member in service_members(box, process):
        os.kill(member, signal.SIGTERM)
    assert process.hear() == "1"
    process.finish(stdin="\n")
    assert Stats(box.stats_file.read_text()).moved == (4, 0)


def test_a_command_with_a_process_group_of_its_own_gets_each_signal_once(box):
    box.file("data", 0)
    process = box.start(weir_run("--limit 1T --path .", [*SIGNAL_COUNTER, "own group"]))
    assert process.hear() == "ready"
    everyone = service_members(box, process)
    group = [member for member in everyone if os.getpgid(member) == process.pid]
    by_file = [member for member in everyone if os.path.samefile(f"/proc/{member}/exe", box.prefix / "bin/weir")]
    for members in everyone, group, by_file:
        process.say("1")
        for member in members:
            os.kill(member, signal.SIGRTMIN)
        assert process.hear() == "1", members
    process.finish(stdin="\n")


def test_a_signal_to_all_that_run_weirs_file_reaches_the_command(box):
    process = box.start(weir_run("--limit 1T --path .", shell("echo ready; exec sleep 100")))
    assert process.hear() == "ready"
    for member in service_members(box, process):
        if os.path.samefile(f"/proc/{member}/exe", box.prefix / "bin/weir"):
            os.kill(member, signal.SIGTERM)
    process.finish(status=-signal.SIGTERM)


def test_many_signals_are_passed_on_together(box):
    box.file("data", 0)
    process = box.start(weir_run("--limit 1T --path .", SIGNAL_COUNTER))
    assert process.hear() == "ready"
    process.say("1000")
    for _ in range(1000):
        os.kill(process.pid, signal.SIGRTMIN)
    assert process.hear() == "1000"
    assert process.finish(stdin="\n").seconds < AT_ONCE


def test_no_signal_to_the_whole_service_takes_the_commands_store_away(box):
    numbers = [signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGRTMIN, signal.SIGRTMAX]
    service = python(f"""
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, {list(map(int, numbers))})
        print("ready")
        input()
        with open("{mount_point(box)}/last", "w") as file:
            file.write("text")
    """)
    process = box.start(weir_run(["--stack", file_stack(box), "--stats", box.stats_file], service))
    assert process.hear() == "ready"
    is_mounted = os.path.ismount(mount_point(box))
    for member in service_members(box, process, cleaners=int(is_mounted)):
        for number in numbers:
            os.kill(member, number)
    assert process.outlasts(0.1)
    process.finish(stdin="\n")
    assert Stats(box.stats_file.read_text()).moved == (0, 4)


def processes_with(variable):
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/environ", "rb") as environment:
                if variable.encode() in environment.read().split(b"\0"):
                    yield int(pid)
        except OSError:
            continue
