"""The daemon and its namespace."""

import json
import signal
import socket

import pytest

from harness.bypass import require_filter
from harness.commands import python, read_file, shell, weir_run
from harness.modules import bucket, classifier, rule
from harness.timing import AT_ONCE, least_seconds
from harness.units import MIB


@pytest.fixture(autouse=True)
def _data(box):
    box.file("data", MIB)


def test_a_stack_is_listed_from_its_mount_until_its_unmount(box, daemon):
    box.mount()
    assert box.mount_name in box.run("weir ls").stdout
    assert box.mount_name in json.dumps(json.loads(box.run("weir ls --json").stdout))
    box.run(["weir", "unmount", box.mount_name])
    assert box.mount_name not in box.run("weir ls").stdout


def test_mount_labstack_mounts_too(box, daemon):
    box.run(["mount.labstack", box.stack()])
    assert box.daemon_stats().mounts == [box.mount_name]


def test_a_name_that_is_taken_is_refused_and_the_first_stack_stays(box, daemon):
    box.mount(classifier(rule("first", op="read")))
    assert box.mount_name in box.run(["weir", "mount", box.stack(classifier(rule("second", op="read")))], 1).stderr
    box.run(weir_run("", read_file("data")))
    assert box.daemon_stats().by_channel("read_bytes") == {"first": MIB}


def test_a_failed_mount_changes_nothing(box, daemon):
    def state():
        return box.run("weir ls --json").stdout, sorted(box.weir_dir.rglob("*"))

    box.mount(mount="fs::/usr")
    before = state()
    box.run(["weir", "mount", box.stack(classifier(rule("bulk", op="read")), bucket(rate="fast"))], status=2)
    box.run(["weir", "mount", box.stack(bucket(rate="1M"), mount="fs::/usr")], status=1)
    assert state() == before


@pytest.mark.parametrize("command", ["unmount", "stats"])
def test_a_stack_that_is_not_mounted_is_named_in_the_error(box, daemon, command):
    assert "fs::/nowhere" in box.run(["weir", command, "fs::/nowhere"], status=1).stderr


def test_the_longest_matching_prefix_wins(box, daemon):
    inner = f"{box.mount_name}/inner"
    box.file("inner/file", 20)
    box.file("inner2/file", 300)
    box.mount(mount=inner)
    box.mount()
    box.run("weir run -- cat inner/file inner2/file")
    stats = box.daemon_stats()
    assert (stats.total("read_bytes", inner), stats.total("read_bytes", box.mount_name)) == (20, 300)
    assert [stack["mount"] for stack in json.loads(box.run(["weir", "stats", "--json", inner]).stdout)["stacks"]] == [
        inner
    ]


def test_separate_runs_share_a_mounted_limit(box, daemon):
    box.mount(bucket(rate="3M"))
    readers = [box.start(weir_run("", read_file("data"))) for _ in range(3)]
    assert max(reader.finish().seconds for reader in reversed(readers)) >= least_seconds(3, per_second=3)


def test_a_mount_reaches_a_file_that_is_already_open(box, daemon):
    program = python("""
        import os
        file = os.open("data", os.O_RDONLY)
        print(len(os.read(file, 1)))
        input()
        os.read(file, 1000)
    """)
    process = box.start(weir_run("", program))
    assert process.hear() == "1"
    box.mount()
    process.finish(stdin="\n")
    assert box.daemon_stats().total("read_bytes") == 1000


def test_an_unmount_releases_a_waiting_program(box, daemon):
    box.mount(bucket(rate="1K"))
    process = box.start(weir_run("", shell(f"echo ready; exec {read_file('data', call_size='1M')}")))
    assert process.hear() == "ready"
    assert process.outlasts(0.2)
    box.run(["weir", "unmount", box.mount_name])
    assert process.finish().seconds < AT_ONCE


def test_env_puts_a_process_under_the_daemon_as_a_job(box, daemon):
    box.mount(classifier(rule("etl", job="etl")))
    box.run(shell(f'set -ae; variables=$(weir env --job etl); eval "$variables"; {read_file("data")}'))
    assert box.daemon_stats().by_channel("read_bytes") == {"etl": MIB}


@pytest.mark.parametrize("form", ["", "--plain", "--raw", "--json"])
def test_env_says_what_it_cannot_govern(box, daemon, form):
    [warning] = box.run(f"weir env {form}").warnings
    assert "static" in warning
    assert "weir run" in warning


@pytest.mark.parametrize("way", ['exec weir run -- sh -c "$0"', 'eval "$(weir env)"; weir run -- $0'])
def test_the_ways_that_env_advises_govern_a_static_program_once(box, daemon, way):
    require_filter(box)
    box.mount()
    box.run(["sh", "-c", way, "bypass-static plain"])
    assert box.daemon_stats().moved == (MIB, MIB)


def test_a_second_daemon_in_one_directory_is_refused_and_the_first_goes_on(box, daemon):
    box.mount()
    assert str(box.weir_dir) in box.run("weir daemon", status=1).stderr
    assert box.daemon_stats().mounts == [box.mount_name]


def test_sigterm_stops_it_cleanly(box, daemon):
    box.mount()
    daemon.terminate()
    daemon.finish()
    assert not (box.weir_dir / "weir.sock").exists()


@pytest.mark.parametrize(("ending", "count"), [(signal.SIGKILL, 1), (signal.SIGTERM, 0)])
def test_a_run_is_warned_that_it_escapes_the_stacks_of_a_killed_daemon(box, daemon, ending, count):
    box.mount(bucket(rate="1G"))
    enclosing = box.start(weir_run("", shell("echo ready; read line; weir run --limit 1G -- true")))
    assert enclosing.hear() == "ready"
    daemon.send_signal(ending)
    daemon.finish(status=None)
    warnings = box.run(weir_run("--limit 1G", "true")).warnings
    assert [f"{box.weir_dir} has died" in warning for warning in warnings] == [True] * count
    assert "has died" not in enclosing.finish(stdin="go\n").stderr


def test_a_stale_socket_is_no_obstacle(box, daemon):
    daemon.kill()
    daemon.finish(status=-signal.SIGKILL)
    assert (box.weir_dir / "weir.sock").is_socket()
    box.start_daemon()
    box.mount()
    box.run(weir_run("", read_file("data")))
    assert box.daemon_stats().total("read_bytes") == MIB


def test_a_weir_dir_of_200_characters_works(box):
    box.environment["WEIR_DIR"] = f"{box.weir_dir}/".ljust(200, "d")
    box.start_daemon()
    box.mount()
    box.run(weir_run("", read_file("data")))
    assert box.daemon_stats().total("read_bytes") == MIB


@pytest.fixture
def call(box, daemon):
    """Sends one line to the control API, and returns the answer."""
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rw") as lines:
        connection.settimeout(AT_ONCE)
        connection.connect(str(box.weir_dir / "weir.sock"))

        def send(line):
            print(line, file=lines, flush=True)
            return json.loads(lines.readline())

        yield send


def test_the_socket_speaks_json_rpc(box, call):
    box.mount()
    answer = call('{"jsonrpc": "2.0", "id": 7, "method": "stats"}')
    assert (answer["jsonrpc"], answer["id"]) == ("2.0", 7)
    assert answer["result"]["stacks"][0]["mount"] == box.mount_name


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("{not json", -32700),
        ('{"jsonrpc": "2.0", "id": 1}', -32600),
        ('{"jsonrpc": "2.0", "id": 1, "method": "frobnicate"}', -32601),
        ('{"jsonrpc": "2.0", "id": 1, "method": "mount", "params": {}}', -32602),
    ],
)
def test_a_bad_call_gets_the_standard_error_and_the_connection_goes_on(call, line, code):
    assert call(line)["error"]["code"] == code
    assert "result" in call('{"jsonrpc": "2.0", "id": 2, "method": "list"}')
