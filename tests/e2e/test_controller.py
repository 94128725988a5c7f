"""The controller with real daemons and real programs."""

import contextlib
import json
import re
import signal
import socket
import ssl
import urllib.request
import xml.etree.ElementTree as ElementTree

import pytest

from harness.commands import read_file, shell, weir_run
from harness.controller import UNPACKED, Place, free_port, policy_file, start_etcd
from harness.modules import bucket, classifier
from harness.timing import AT_ONCE, least_seconds, wait_until
from harness.units import MIB

ETL = {"name": "etl", "match": {"job": "etl"}}


def keep_reading(box, place, job):
    with open(box.work / "endless", "ab") as file:
        file.truncate(1 << 40)
    return box.start(weir_run(f"--job {job}", read_file("endless")), place.env)


def is_near(value, wanted):
    return value is not None and abs(value - wanted) < 0.05 * wanted


@pytest.fixture
def node(box):
    return Place(box).start_daemon()


def test_a_limit_holds_over_several_nodes_together(box):
    nodes = [Place(box, name).start_daemon() for name in "ab"]
    Place(box).start_controller(policy_file(box, ETL | {"limit": "4M"}), [f"--node={n.directory}" for n in nodes])
    for node in nodes:
        node.await_overlay()
    box.file("data", 3 * MIB)
    readers = [box.start(weir_run("--job etl", read_file("data")), node.env) for node in nodes]
    assert max(reader.finish().seconds for reader in readers) > least_seconds(6, 4)


def test_an_idle_minimum_is_lent_and_taken_back(box, node):
    other = {"name": "other", "match": {"job": "other"}, "min": "10M"}
    controller = Place(box).start_controller(policy_file(box, ETL | {"min": "30M"}, other, capacity="40M"))
    node.await_overlay()
    keep_reading(box, node, "other")
    wait_until(lambda: is_near(controller.allocated("other"), 40 * MIB), "it has the whole capacity")
    assert not controller.policy("etl")["matched"]
    keep_reading(box, node, "etl")
    wait_until(lambda: is_near(controller.allocated("other"), 10 * MIB), "it is back at its minimum")
    wait_until(lambda: re.search(r"etl +met +rate +30.0 MiB/s", box.run("weir status").stdout), "the status says so")


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGTERM])
def test_without_its_controller_a_stack_goes_back_to_its_own_file(box, node, end):
    controller = Place(box).start_controller(policy_file(box, ETL | {"limit": "1KiB/s"}))
    node.await_overlay()
    box.file("data", 4 * MIB)
    reader = box.start(weir_run("--job etl", read_file("data")))
    assert reader.outlasts(0.3)
    controller.process.send_signal(end)
    assert reader.finish().seconds < AT_ONCE


def test_a_reload_takes_a_good_file_and_refuses_a_bad_one(box, node):
    controller = Place(box).start_controller(policy_file(box, ETL | {"limit": "4M"}, capacity="9M"))
    policy_file(box, ETL | {"min": "10M"}, capacity="9M")
    assert re.search(r"policies.yaml:1:\d+: the minimums add up to 10MiB/s", box.run("weir reload", status=2).stderr)
    assert controller.policy("etl")["meters"]["rate"]["limit"] == 4 * MIB
    policy_file(box, {"name": "new", "limit": "2M"})
    controller.process.send_signal(signal.SIGHUP)
    names = lambda: {channel["name"] for channel in node.call("collect")["stacks"][0]["channels"]}  # noqa: E731
    wait_until(lambda: names() == {"default", "new"}, "the stack has the new policy alone")


def test_a_second_controller_is_refused_or_takes_over_until_it_ends(box, node):
    Place(box).start_controller(policy_file(box, ETL | {"limit": "4M"}))
    other = policy_file(box, {"name": "other", "limit": "9M"}, name="other.yaml")
    assert "a controller already runs" in box.run(["weir", "controller", other], status=1).stderr
    names = lambda: {channel["name"] for channel in node.call("collect")["stacks"][0]["channels"]}  # noqa: E731
    second = Place(box, "second").start_controller(other, f"--node {node.directory}")
    wait_until(lambda: "other" in names(), "the second is in charge")
    second.process.terminate()
    wait_until(lambda: "etl" in names(), "the first is in charge again")


def test_a_controller_that_starts_first_leaves_the_directory_open_to_other_users(box):
    assert Place(box, "new").start_controller(policy_file(box, ETL)).directory.stat().st_mode & 0o777 == 0o755


def test_a_child_is_tried_before_its_parent_and_a_hidden_policy_is_named(box):
    team = {"name": "team", "match": {"user": "*"}}
    file = policy_file(box, team, ETL | {"parent": "team"}, {"name": "late", "match": {"user": "root"}})
    box.file("data", 10)
    outcome = box.measure(["--policy", file, "--job", "etl", "--path", "."], "cat data")
    assert outcome.stats.by_channel("read_bytes") == {"etl": 10}
    (warning,) = outcome.stderr.splitlines()
    assert re.search(r'policies.yaml:1:\d+: warning: no request reaches "late", since "team"', warning)


def test_a_hosted_controller_takes_a_period_shows_its_status_and_warns_of_a_missing_directory(box):
    options = ["--policy", policy_file(box, capacity="1G", algorithm="io_sets"), "--job", "j", "--period", "100s"]
    box.file("data", MIB)
    run = box.start(weir_run(options, shell("echo ready; while cat data >/dev/null; do :; done")))
    assert run.hear() == "ready"
    wait_until(lambda: re.search(r"jobs/j +\w+ +\d+ +100", box.run("weir status j").stdout), "it shows the period")
    outcome = box.run(weir_run(["--policy", policy_file(box, ETL, stack="fs::/nowhere")], "true"))
    assert '"/nowhere" does not exist' in outcome.stderr


def test_a_route_and_a_priority_reach_the_stack(box):
    modules = [{"type": "classifier", "routes": "slow"}, bucket(next="priority")]
    modules += [{"id": "slow", "type": "fault", "delay": "200ms"}, {"type": "priority"}]
    node = Place(box).start_daemon(modules=modules)
    urgent = {"name": "db", "match": {"job": "db"}, "priority": "high"}
    Place(box).start_controller(policy_file(box, ETL | {"route": "slow"}, urgent))
    node.await_overlay()
    box.file("data", 10)
    assert box.run(weir_run("--job etl", "cat data")).seconds > 0.4
    assert node.call("show", stack=box.mount_name)["in_force"]["modules"][3]["channels"]["db"]["priority"] == "high"


def test_what_a_stack_cannot_enforce_is_reported(box, node):
    controller = Place(box).start_controller(policy_file(box, ETL | {"route": "scanner"}))
    node.await_overlay()
    assert not controller.policy("etl")["met"]
    assert 'needs a module "scanner"' in box.run("weir status").stdout


def test_a_share_that_no_node_mounts_is_reported(box, node):
    controller = Place(box).start_controller(policy_file(box, ETL, stack="fs::/misspelt"))
    assert not controller.policy("etl")["met"]
    assert "fs::/misspelt: no node mounts" in box.run("weir status").stdout


def test_check_warns_of_settings_that_do_nothing_and_of_no_others(box):
    warnings = lambda *policies, **share: box.run(["weir", "check", policy_file(box, *policies, **share)]).stderr  # noqa: E731
    assert "a weight does nothing" in warnings(ETL | {"weight": 2})
    assert 'did you mean "compaction"' in warnings({"name": "compactions"}, capacity="1G", algorithm="tail_latency")
    assert warnings({"name": "group", "limit": "4M"}, ETL | {"parent": "group"}) == ""
    assert box.run("weir check rocksdb").stderr == ""


def test_cache_hits_are_not_charged_when_the_share_says_so(box, node):
    Place(box).start_controller(policy_file(box, ETL | {"limit": "1M"}, charge="device"))
    node.await_overlay()
    box.file("data", 30 * MIB)
    assert box.run(weir_run("--job etl", read_file("data"))).seconds < AT_ONCE


def test_only_daemons_of_the_same_authority_can_join(box):
    box.run(["weir", "certificates", box.root / "ours"])
    box.run(["weir", "certificates", box.root / "theirs"])
    assert (box.root / "ours/node/key.pem").stat().st_mode & 0o077 == 0
    address = f"127.0.0.1:{free_port()}"
    options = f"--listen {address} --certificates {box.root}/ours/controller"
    controller = Place(box).start_controller(policy_file(box, ETL), options)
    (box.root / "theirs/node/ca.pem").write_bytes((box.root / "ours/ca.pem").read_bytes())
    for name, options in ("plain", ""), ("stranger", f"--certificates {box.root}/theirs/node"):
        Place(box, name).start_daemon(f"--controller {address} {options}")
    Place(box, "a").start_daemon(f"--controller {address} --certificates {box.root}/ours/node").await_overlay()
    assert controller.status()["nodes"] == 1


def test_nodes_that_dial_at_once_all_join_past_those_that_are_silent_or_gone(box):
    port = free_port()
    controller = Place(box).start_controller(policy_file(box, ETL), f"--listen 127.0.0.1:{port}")
    with contextlib.ExitStack() as sockets:
        controller.process.send_signal(signal.SIGSTOP)
        for number in range(120):
            node = sockets.enter_context(socket.create_connection(("127.0.0.1", port), AT_ONCE))
            hello = {"method": "hello", "params": {"version": 1, "name": "node", "instance": str(number)}}
            if number % 3 == 0:
                node.close()
            elif number % 3 == 1:
                node.sendall(json.dumps(hello).encode() + b"\n")
        controller.process.send_signal(signal.SIGCONT)
        wait_until(lambda: controller.status()["nodes"] == 40, "all that greeted have joined")


def test_there_is_no_plaintext_off_loopback(box):
    outcome = box.run(["weir", "controller", policy_file(box, ETL), "--listen", "0.0.0.0:0"], status=2)
    assert "needs certificates" in outcome.stderr


def test_a_standby_takes_over_and_the_frozen_leader_does_not_come_back(box):
    etcd = f"--etcd {start_etcd(box)}"
    node = Place(box).start_daemon(etcd)
    first = Place(box, "first").start_controller(policy_file(box, ETL | {"limit": "4M"}), f"{etcd} --listen 0")
    node.await_overlay()
    term = node.stage()["term"]
    other_file = policy_file(box, ETL | {"limit": "9M"}, name="other.yaml")
    second = Place(box, "second").start_controller(other_file, f"{etcd} --listen 0")

    first.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: node.stage()["term"] > term, "the standby is in charge")
    assert second.policy("etl")["meters"]["rate"]["limit"] == 4 * MIB, "the policies are those in etcd"
    first.process.send_signal(signal.SIGCONT)
    stale = {"stack": box.mount_name, "owner": "first", "term": term, "lease": "1s"}
    assert "stale term" in box.run(["weir", "rpc", "set_overlay", json.dumps(stale)], status=1).stderr
    wait_until(lambda: first.status()["leader"] == second.status().get("address"), "the old leader knows of the new")
    second.run("weir reload")
    assert second.policy("etl")["meters"]["rate"]["limit"] == 9 * MIB


def test_promtool_accepts_the_controllers_metrics(box, node):
    port = free_port()
    file = policy_file(box, {"name": 'a "b"\n', "min": "1M"}, capacity="2M")
    Place(box).start_controller(file, f"--metrics {port}")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = opener.open(f"http://127.0.0.1:{port}/metrics", timeout=AT_ONCE).read().decode()
    assert r'weir_policy_min{policy="a \"b\"\\n",meter="rate"} 1048576' in page
    box.environment["PATH"] += f":{UNPACKED}"
    box.require("promtool")
    box.run("promtool check metrics", stdin=page)


def test_run_hosts_a_controller_whose_policies_hold_from_the_first_call(box):
    box.file("data", 4 * MIB)
    file = policy_file(box, {"name": "slow", "match": {"program": "dd"}, "limit": "4M"})
    outcome = box.measure(["--policy", file], read_file("data"))
    assert outcome.stats.by_channel("read_bytes") == {"slow": 4 * MIB}
    assert outcome.seconds > least_seconds(4, 4)
    refused = box.run(weir_run(["--policy", policy_file(box, ETL | {"route": "scanner"})], "true"), status=125)
    assert 'needs a module "scanner"' in refused.stderr


def test_the_ready_policies_are_valid(box, prefix):
    files = list((prefix / "share/weir/stacks/policies").glob("*.yaml"))
    assert len(files) >= 3
    for file in files:
        box.run(weir_run(["--policy", file.stem], "true"))


def test_rocksdbs_threads_are_told_apart_with_no_change_to_the_program(box):
    box.require("db_bench")
    small = "--write_buffer_size=262144 --max_bytes_for_level_base=1048576 --target_file_size_base=262144"
    outcome = box.measure("--policy rocksdb", f"db_bench --db=db --benchmarks=fillrandom --num=60000 {small}")
    assert set(outcome.stats.by_channel("write_bytes")) == {"default", "flush", "compaction"}


def test_io_sets_holds_a_set_for_the_job_that_came_first(box, node):
    controller = Place(box).start_controller(policy_file(box, capacity="50M", algorithm="io_sets"))
    node.await_overlay()
    states = lambda: {job["channel"]: job["state"] for job in controller.status()["shares"][0]["jobs"]}  # noqa: E731
    first = keep_reading(box, node, "a --period 10s")
    wait_until(lambda: states() == {"jobs/a": "io"}, "the first job runs")
    keep_reading(box, node, "b --period 20s")
    wait_until(lambda: sorted(states().values()) == ["io", "waiting"], "one of them waits")
    first.kill_group()
    wait_until(lambda: states() == {"jobs/a": "computing", "jobs/b": "io"}, "the set is handed on")


def test_the_slurm_prolog_puts_a_step_under_its_job_and_account(box, prefix):
    Place(box).start_daemon(modules=[classifier({"match": {"account": "physics"}, "channel": "physics", "per": "job"})])
    lines = box.run([prefix / "share/weir/slurm-task-prolog"]).stdout.splitlines()
    variables = dict(line.removeprefix("export ").split("=", 1) for line in lines)
    box.file("data", 10)
    box.run(shell("env -i cat data"), env=variables | {"SLURM_JOB_ID": "42", "SLURM_JOB_ACCOUNT": "physics"})
    assert box.daemon_stats().by_channel("read_bytes") == {"physics/42": 10}


def test_yield_starts_at_its_floor_and_passes_the_status_on(box):
    if "needs" in (trial := box.run(weir_run("--yield", "true"), status=None)).stderr:
        pytest.skip(trial.stderr)
    box.file("data", 8 * MIB)
    outcome = box.measure("--yield --floor 8M", shell(f"{read_file('data')}; exit 7"), status=7)
    assert outcome.stats.total("wait_seconds") > 0


def test_calibrate_prints_a_model_that_a_bucket_takes_and_leaves_nothing(box):
    outcome = box.run("weir calibrate . --size 4M --step 10ms --json", status=None)
    if "no direct I/O" in outcome.stderr:
        pytest.skip(outcome.stderr)
    measured = json.loads(outcome.stdout)
    assert not list(box.work.iterdir())
    assert "18 of 18" in outcome.stderr
    modules = [bucket(rate=measured["capacity"], cost=measured["cost"])]
    box.run(["weir", "check", box.stack(*modules, {"type": "wfq", "cost": measured["cost"]})])


def test_calibrate_warns_of_a_directory_in_memory(box):
    assert "is in memory" in box.run("weir calibrate /dev/shm --size 1M --step 1ms", status=None).warnings[0]
    if box.run("stat -f -c %T .").stdout != "tmpfs\n":
        assert "in memory" not in box.run("weir calibrate . --size 1M --step 1ms", status=None).stderr


@pytest.mark.parametrize(
    ("status", "body", "logged"),
    [
        ("429 Too Many Requests", '{"error": "space exceeded", "code": 8}', "space exceeded"),
        ("429 Too Many Requests", '{"code": 8, "message": "space exceeded"}', "space exceeded"),
        ("200 OK", '{"error": {"grpc_code": 14, "message": "no leader"}}', "no leader"),
        ("400 Bad Request", "a CommonName is refused\n", "a CommonName is refused"),
        ("404 Not Found", "404 page not found\n", "enable-grpc-gateway"),
    ],
)
def test_the_reason_that_any_version_of_etcd_gives_is_logged(box, status, body, logged):
    with socket.create_server(("127.0.0.1", 0)) as etcd:
        etcd.settimeout(10)
        url = f"http://127.0.0.1:{etcd.getsockname()[1]}"
        file = policy_file(box, ETL | {"limit": "4M"})
        controller = box.start(["weir", "controller", file, "--etcd", url, "--listen", "0"])
        with etcd.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(f"HTTP/1.0 {status}\r\n\r\n{body}".encode())
        assert logged in next(line for line in controller.stderr if "etcd at" in line)


def test_an_etcd_that_has_only_tls_1_2_is_reached(box):
    box.require("openssl")
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
    box.run(f"openssl req -x509 {key} -out cert.pem -subj /CN=etcd -addext subjectAltName=IP:127.0.0.1")
    (box.work / "ca.pem").symlink_to("cert.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    tls.load_cert_chain(box.work / "cert.pem", box.work / "key.pem")
    with socket.create_server(("127.0.0.1", 0)) as etcd:
        etcd.settimeout(10)
        box.start(f"weir daemon --etcd https://127.0.0.1:{etcd.getsockname()[1]} --etcd-certificates {box.work}")
        with tls.wrap_socket(etcd.accept()[0], server_side=True) as connection:
            assert connection.recv(65536).startswith(b"POST /v3/kv/range")


def test_sim_runs_a_policy_file_and_draws_it(box):
    file = policy_file(box, {"name": "<a&b>", "min": "75M"}, {"name": "c", "min": "25M"}, capacity="100M")
    demands = [{"channel": "<a&b>", "from": 2, "volume": "150M"}, {"channel": "c"}]
    (box.work / "w.yaml").write_text(json.dumps({"window": [0, 6], "demands": demands}))
    result = json.loads(box.run(["weir", "sim", "w.yaml", "--policy", file, "--json", "--svg", "t.svg"]).stdout)
    assert result["channels"][0]["finished_at"] == pytest.approx(4, abs=0.1)
    assert "<a&b>" in ElementTree.parse(box.work / "t.svg").getroot().itertext()


def test_sim_gives_the_metrics_of_a_job_alone_and_refuses_the_impossible(box):
    job = "jobs:\n  - {name: a, release: 0, compute: 9.5, io: 0.5, iterations: 2000}\n"
    (box.work / "w.yaml").write_text("window: [6000, 14000]\n" + job)
    result = json.loads(box.run("weir sim w.yaml --policy set-10 --json").stdout)
    assert result == {"policy": "set-10", "utilization": 0.95, "max_stretch": 1, "io_slowdown": 1}
    assert len(box.run("weir sim w.yaml --svg c.svg").stdout.splitlines()) == 6
    for text, place in ("window: [5, 5]\n" + job, "1:9"), ("window: [1, 2]\n" + job.replace("9.5", "-1"), "3:36"):
        (box.work / "w.yaml").write_text(text)
        assert box.run("weir check w.yaml", status=2).stderr.startswith(f"w.yaml:{place}: ")
