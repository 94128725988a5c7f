"""`weir top`, `weir explain`, `weir run --progress` and the metrics."""

import http.client
import json
import re
import socket
from pathlib import Path

import pytest

from harness.commands import weir_run, write_file
from harness.control import Control, start_writer
from harness.modules import bucket, classifier, rule
from harness.timing import AT_ONCE, wait_until
from harness.units import KIB, MIB

ODD_NAME = 'a"b\\c\n\x1b[2J'


@pytest.mark.parametrize("execution", ["inline", "queued"])
def test_top_shows_rates_limits_latencies_and_processes(box, daemon, execution):
    limits = bucket(channels={"slow": {"iops": 100}})
    box.mount(classifier(rule("slow", job="slow"), rule(ODD_NAME, job="fast")), limits, execution=execution)
    writers = {job: start_writer(box, job, f"--job {job}") for job in ("slow", "fast")}
    (stack,) = json.loads(box.run("weir top --json --count 1 --interval 700ms").stdout)["stacks"]
    fast, slow = stack["channels"][:2]
    assert (fast["name"], slow["name"], slow["limits"]) == (ODD_NAME, "slow", {"iops": 100})
    assert 0 < slow["data_calls_per_second"] < 120
    assert slow["write_bytes_per_second"] == pytest.approx(512 * slow["data_calls_per_second"], rel=0.1)
    assert slow["waiting"] > 0
    assert fast["p50_seconds"] < 0.005 < slow["p99_seconds"]
    assert [(each["pid"], each["channel"]) for each in stack["processes"]] == [
        (writers["fast"].pid, ODD_NAME),
        (writers["slow"].pid, "slow"),
    ]

    text = box.run("weir top --count 2 --interval 100ms").stdout
    assert re.search(r"^  slow .* iops 100\S* +\d+% .* [_.,=+*#-]{2}$", text, re.M), text
    assert "\x1b" not in text


def test_top_does_not_take_the_counts_of_a_channel_that_goes_for_traffic(box, daemon):
    box.mount(classifier(rule("old", job="old")), bucket())
    box.run(weir_run("--job old", write_file("data", MIB)))
    top = box.start("weir top --json --interval 50ms")
    frames = [json.loads(top.hear())["stacks"][0]]
    Control(box).on_stack("housekeeping_rule", action="remove_channel", channel="old")
    while len(frames[-1]["channels"]) == 2:
        frames.append(json.loads(top.hear())["stacks"][0])
    assert len(frames) > 1
    assert {frame["write_bytes_per_second"] for frame in frames} == {0}


def test_explain_agrees_with_what_a_program_gets(box, daemon):
    rules = rule("logs", path="*.log", op="write"), {"match": {"program": "dd"}, "channel": "bulk", "per": "job"}
    box.mount(classifier(*rules), bucket(rate="1G", channels={"bulk": {"rate": "500M"}}))
    for name, number, channel in ("a.log", 1, "logs"), ("a.bin", 2, "bulk/etl"):
        question = f"weir explain {name} --op write --program /bin/dd --job etl"
        (stack,) = json.loads(box.run(f"{question} --json").stdout)["stacks"]
        assert (stack["channel"], stack["rules"][0]["number"]) == (channel, number)
        assert channel not in box.daemon_stats().by_channel("write_bytes")
        box.run(weir_run("--job etl", write_file(name, MIB)))
        assert box.daemon_stats().by_channel("write_bytes")[channel] == MIB
    text = box.run(question).stdout
    assert "rate 500MiB/s, for the channel" in text
    assert box.run(f"{question} --stack {box.root}/stack.yaml").stdout == text
    assert "none matches" in box.run("weir explain a.log").stdout
    assert "no stack governs" in box.run(f"weir explain {box.work}-other").stdout


def test_progress_goes_to_standard_error_and_ends_with_the_total(box):
    outcome = box.run(weir_run("--progress --write 400K", write_file("out", 600 * KIB)))
    assert outcome.stdout == ""
    assert len(outcome.warnings) >= 2
    assert re.search(r"600(\.0)? KiB written, .* on average \(limit: write 400(\.0)? KiB/s\)$", outcome.warnings[-1])


def get(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=AT_ONCE)
    connection.request("GET", path)
    response = connection.getresponse()
    return response.status, response.read().decode()


@pytest.fixture
def port(box, capfd):
    box.start_daemon("weir daemon --metrics 0")
    port = int(re.search(r"http://127\.0\.0\.1:(\d+)/metrics", capfd.readouterr().err)[1])
    box.mount(classifier(rule(ODD_NAME, job="odd")), bucket(rate="1G", channels={ODD_NAME: {"iops": 5000}}))
    box.run(weir_run("", write_file("out", MIB)))
    return port


def test_metrics_are_served_beside_visitors_who_say_nothing(box, port):
    idle = [socket.create_connection(("127.0.0.1", port), AT_ONCE) for _ in range(50)]
    idle[-1].sendall(b"\0garbage\n\n")
    status, page = get(port, "/metrics")
    assert status == 200
    assert f'weir_moved_bytes_total{{stack="{box.mount_name}",channel="default",op="write"}} {MIB}\n' in page
    assert f'weir_limit_bytes_per_second{{stack="{box.mount_name}",channel="",op="all"}} {1024 * MIB}\n' in page
    assert "\x1b" not in page
    assert get(port, "/other")[0] == 404


@pytest.mark.parametrize(
    ("request_text", "status"),
    [
        ("GET /metrics\n\n", 200),
        ("GET /metrics HTTP/1.1\r\nContent-Length: 2000000\r\n\r\n", 200),
        ("GET /metrics HTTP/1.1\r\nno colon\r\n\r\n", 400),
        ("PUT /metrics HTTP/1.1\r\n\r\n", 405),
    ],
)
def test_a_request_typed_by_hand_gets_a_fitting_answer(port, request_text, status):
    with socket.create_connection(("127.0.0.1", port), AT_ONCE) as visitor:
        visitor.sendall(request_text.encode())
        assert visitor.makefile().readline().split()[1] == str(status)


def test_promtool_accepts_the_metrics(box, port):
    box.environment["PATH"] += f":{Path(__file__).resolve().parents[2]}/build/unpacked/usr/bin"
    box.require("promtool")
    outcome = box.run("promtool check metrics", stdin=get(port, "/metrics")[1])
    assert outcome.stdout + outcome.stderr == ""


def test_an_idle_daemon_never_wakes(box, port):
    control = Control(box)
    control.on_stack("create_queue_rule", match={"job": "a"}, queue="brief", lease="10ms")
    wait_until(lambda: "brief" not in control.channels(), "the rule expires")
    threads = list(Path(f"/proc/{control.call('stage_info')['pid']}/task").glob("*/status"))

    def switches():
        return [re.findall(r"ctxt_switches:\s+(\d+)", status.read_text()) for status in threads]

    def is_still_for_a_while():
        before = switches()
        box.run("sleep 1.1")
        return switches() == before

    wait_until(is_still_for_a_while, "no thread wakes")
