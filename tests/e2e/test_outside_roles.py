"""The runtime and the controller know a module by its role, so a classifier and a scheduler from outside will do."""

import json

import pytest

from harness.commands import read_file, shell, weir_run
from harness.controller import Place, policy_file
from harness.modules import bucket, rule
from harness.timing import least_seconds
from harness.units import MIB


@pytest.fixture
def node(box):
    box.environment["WEIR_MODULE_PATH"] = str(box.programs)
    modules = [{"type": "by_job", "rules": [rule("own", job="own")]}, bucket(), {"type": "urgent_first"}]
    return Place(box).start_daemon(modules=modules)


def test_the_controller_drives_them(box, node):
    limited = {"name": "etl", "match": {"job": "etl"}, "limit": "4M"}
    low = {"name": "batch", "match": {"job": "batch"}, "priority": "low"}
    Place(box).start_controller(policy_file(box, limited, low))
    node.await_overlay()
    box.file("data", 3 * MIB)
    assert box.run(weir_run("--job etl", read_file("data"))).seconds > least_seconds(3, 4)
    assert "busy" in box.run(weir_run("--job batch", shell("/bin/echo text >out")), status=1).stderr
    box.run(weir_run("--job other", shell("/bin/echo text >out")))
    assert "lacks" not in box.run("weir status").stdout


def test_the_control_api_adds_a_rule_and_explain_asks_the_classifier(box, node):
    node.call("create_queue_rule", stack=box.mount_name, match={"job": "late"}, queue="added")
    for job, channel in ("own", "own"), ("late", "added"), ("spare", "spare"), ("other", "default"):
        answer = json.loads(box.run(["weir", "explain", "file", "--job", job, "--json"]).stdout)
        assert [stack["channel"] for stack in answer["stacks"]] == [channel]
