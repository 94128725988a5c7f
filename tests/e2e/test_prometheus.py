"""The latency histograms, the alert rules and the Grafana dashboard."""

import json
import math
import re
import shutil
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml

from harness.commands import python, read_file, weir_run
from harness.control import start_writer
from harness.controller import QUIET, UNPACKED, Place, free_port
from harness.modules import bucket, classifier, rule
from harness.timing import AT_ONCE, wait_until
from harness.units import MIB

CASES = Path(__file__).with_name("alerts_test.yaml")
VARIABLES = {"$node": ".*", "$stack": ".*", "$__rate_interval": "5s"}


def fetch(port, path, **params):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}?{urllib.parse.urlencode(params)}", timeout=AT_ONCE) as answer:
        return answer.read().decode()


def histogram(port, channel):
    """The buckets by their bounds, the sum and the count."""
    lines = re.findall(
        rf'^weir_call_duration_seconds_(\w+){{stack="[^"]*",channel="{channel}"(?:,le="(.*)")?}} (.*)$',
        fetch(port, "/metrics"),
        re.M,
    )
    return {float(bound) if bound else part: float(value) for part, bound, value in lines}


@pytest.mark.parametrize("execution", ["inline", "queued"])
def test_a_histogram_has_the_calls_from_before_the_first_scrape_and_only_grows(box, execution):
    port = free_port()
    box.start_daemon(f"weir daemon --metrics {port}")
    slow = {"match": {"job": "*", "op": "write"}, "channel": "slow", "per": "job"}
    box.mount(classifier(slow, rule("idle", job="none")), bucket(channels={"slow": {"iops": 50}}), execution=execution)
    writes = python(
        "import os\nfile = os.open('out', os.O_WRONLY | os.O_CREAT)\nfor _ in range(20): os.write(file, b'x')"
    )
    box.run(weir_run("--job a", writes))
    first = histogram(port, "slow")
    assert first["count"] == first[math.inf] <= 20
    # Each call but those of the burst waits for its 20 ms, or less after one that was late.
    assert first["count"] - first[2**20 / 1e9] >= 5
    assert first["sum"] > 0.2
    assert set(histogram(port, "idle").values()) == {0}

    box.run("weir top --count 1 --interval 50ms")
    box.run(weir_run("--job b", writes))
    second = histogram(port, "slow")
    assert all(second[part] >= value for part, value in first.items())
    assert first["count"] + 5 <= second["count"] <= 40
    assert histogram(port, "slow/b") == {}


@pytest.fixture
def installed(box):
    box.environment["PATH"] += f":{UNPACKED}"
    return box.prefix / "share/weir/monitoring"


def rules_in(installed):
    return [
        rule for group in yaml.safe_load((installed / "alerts.yaml").read_text())["groups"] for rule in group["rules"]
    ]


def test_each_alert_fires_when_it_should_and_is_in_the_manual(box, installed):
    box.require("promtool")
    shutil.copy(installed / "alerts.yaml", box.work)
    shutil.copy(CASES, box.work)
    box.run("promtool check rules --lint-fatal alerts.yaml")
    box.run(f"promtool test rules {CASES.name}")
    manual = (box.prefix / "share/doc/weir/docs/operating.md").read_text()
    for text in CASES.read_text(), manual:
        assert set(re.findall(r"\bWeir[A-Z]\w+", text)) == {rule["alert"] for rule in rules_in(installed)}


class Prometheus:
    def __init__(self, box, rules, **ports):
        self.port = free_port()
        jobs = [
            {"job_name": job, "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]} for job, port in ports.items()
        ]
        times = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        file = box.root / "prometheus.yaml"
        file.write_text(json.dumps({"global": times, "rule_files": [str(rules)], "scrape_configs": jobs}))
        options = f"--storage.tsdb.path={box.root}/series --web.listen-address=127.0.0.1:{self.port} --log.level=warn"
        box.start(f"prometheus --config.file={file} {options}", **QUIET)
        wait_until(self.is_ready, "Prometheus answers")

    def is_ready(self):
        try:
            return bool(fetch(self.port, "/-/ready"))
        except urllib.error.URLError:
            return False

    def ask(self, path, **params):
        return json.loads(fetch(self.port, f"/api/v1/{path}", **params))["data"]

    def numbers(self, query):
        values = (float(series["value"][1]) for series in self.ask("query", query=query)["result"])
        return [value for value in values if math.isfinite(value)]


def filled_in(query):
    return re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], query)


def start_tenants(box, node, port):
    """Brings out every metric of a controller."""
    contended = box.root / "contended"
    contended.mkdir()
    (contended / "data").write_bytes(bytes(MIB))
    box.mount(classifier(), bucket(), mount=f"fs::{contended}")
    shares = [
        {"name": "typed", "stack": box.mount_name, "capacity": "1G"},
        {"name": "found", "stack": f"fs::{contended}", "capacity": "auto"},
    ]
    policies = [
        {"name": "db", "share": "typed", "match": {"job": "db"}, "latency": "1s", "limit": {"iops": 200}},
        {"name": "backup", "share": "typed", "match": {"job": "backup"}, "min": "1M", "limit": "2M"},
        *({"name": job, "share": "found", "match": {"job": job}} for job in "ab"),
    ]
    file = box.root / "policies.yaml"
    file.write_text(json.dumps({"shares": shares, "policies": policies}))
    Place(box).start_controller(file, f"--metrics {port}")
    node.await_overlay()
    box.run("truncate -s 1T endless")
    box.start(weir_run("--job backup", read_file("endless")))
    start_writer(box, "log", "--job db")
    # A capacity is found only while tenants compete for it.
    reads = python(f"import os\nfile = os.open('{contended}/data', 0)\nwhile True: os.pread(file, {MIB}, 0)")
    rivals = [box.start(weir_run(f"--job {job}", reads)) for job in "ab"]
    wait_until(lambda: "weir_share_delivered_bytes_per_second{" in fetch(port, "/metrics"), "a capacity is found")
    for rival in rivals:
        rival.kill_group()


def test_every_query_of_the_dashboard_has_data_in_a_real_prometheus(box, installed):
    box.require("prometheus")
    ports = {"daemon": free_port(), "controller": free_port()}
    # First, since it takes some seconds to begin scraping.
    prometheus = Prometheus(box, installed / "alerts.yaml", **ports)
    node = Place(box).start_daemon(f"--metrics {ports['daemon']}")
    start_tenants(box, node, ports["controller"])

    dashboard = json.loads((installed / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    assert len(queries) > 15
    # A rule that misspells a metric would never fire.
    queries += {name for rule in rules_in(installed) for name in re.findall(r"weir_\w+", rule["expr"])}
    for query in queries:
        wait_until(lambda query=query: prometheus.numbers(filled_in(query)), f"there is data for {query}")
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled_in(variable["query"])).groups()
        assert prometheus.ask(f"label/{label}/values", **{"match[]": series})
    assert {rule["health"] for group in prometheus.ask("rules")["groups"] for rule in group["rules"]} == {"ok"}
