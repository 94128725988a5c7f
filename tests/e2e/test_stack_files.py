"""A mistake in a stack file is located and explained, and a file that only looks odd reads as a clean one."""

import re

import pytest

from harness.timing import AT_ONCE
from harness.units import MIB

CLEAN = """\
mount: fs::/data
modules:
  - type: classifier
    rules:
      - match: {op: write}
        channel: log
      - match: {program: tar}
        channel: bulk
  - id: limit
    type: token_bucket
    iops: 500
    channels:
      log: {rate: 20MiB/s}
      bulk: {rate: 20MiB/s}
  - type: passthrough
"""


def edited(*replacements):
    text = CLEAN
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in text
        text = text.replace(old, new, 1)
    return text


def check(box, text, status=0):
    (box.work / "s.yaml").write_bytes(text.encode())
    return box.run("weir check --json s.yaml", status=status)


def test_check_prints_what_it_understood_with_no_daemon(box):
    assert check(box, CLEAN).stderr == ""
    words = set(re.findall(r"[\w:/]*\w", box.run("weir check s.yaml").stdout))
    assert {"fs::/data", "classifier", "token_bucket", "bulk"} <= words


@pytest.mark.parametrize(
    ("right", "wrong", "position"),
    [
        ("modules", "moduels", "2:1"),
        ("token_bucket", "token_buckt", "10:11"),
        ("iops", "ipos", "11:5"),
        ("program", "progam", "7:17"),
        ("write", "wirte", "5:21"),
        ("rate", "rat", "13:13"),
    ],
)
def test_a_misspelling_gets_its_position_and_a_suggestion(box, right, wrong, position):
    outcome = check(box, edited(right, wrong), status=2)
    assert re.search(rf's\.yaml:{position}: .*{wrong}.*did you mean "{right}"', outcome.stderr)
    assert outcome.stdout == ""


AFTER_IOPS = "    iops: 500\n"
LAST = "  - type: passthrough\n"
BROKEN = {
    "cycle": (edited(AFTER_IOPS, AFTER_IOPS + "    next: classifier\n"), r"\d+:\d+: .*cycle"),
    "dangling next": (edited(AFTER_IOPS, AFTER_IOPS + "    next: pasthrough\n"), r'12:\d+: .*mean "passthrough"'),
    "duplicate id": (edited(LAST, "  - {id: limit, type: noop}\n" + LAST), r"15:\d+: .*limit"),
    "duplicate key": (edited(AFTER_IOPS, AFTER_IOPS * 2), r"12:5: .*iops"),
    "unreachable module": (CLEAN + "  - type: noop\n", r"1[56]:\d+: .*noop"),
    "bad syntax": (edited("{op: write}", "{op: write"), r"\d+:\d+: "),
    "unknown namespace": (edited("fs::/data", "nfs::/data"), r"1:8: "),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_file_gets_a_position_and_the_reason(box, fault):
    text, message = BROKEN[fault]
    assert re.search(rf"s\.yaml:{message}", check(box, text, status=2).stderr)


def test_mount_and_run_explain_a_mistake_as_check_does(box, daemon):
    message = check(box, edited("token_bucket", "token_buckt"), status=2).stderr.removeprefix("weir: ")
    assert message in box.run("weir mount s.yaml", status=2).stderr
    assert message in box.run("weir run --stack s.yaml -- true", status=125).stderr


def test_a_channel_that_no_rule_feeds_is_a_warning(box):
    outcome = check(box, edited("bulk: {", "bluk: {"))
    assert re.search(r's\.yaml:14:\d+: .*bluk.*did you mean "bulk"', outcome.stderr)


EQUIVALENT = {
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "BOM": "\ufeff" + CLEAN,
    "quoted number": edited("500", '"500"'),
    "anchor": edited("log: {", "log: &slow {", "bulk: {rate: 20MiB/s}", "bulk: *slow"),
    "merge key": edited("log: {", "log: &slow {", "bulk: {rate: 20MiB/s}", "bulk: {<<: *slow}"),
    "other key order": CLEAN.removeprefix("mount: fs::/data\n") + "mount: fs::/data\n",
    "defaults spelt out": edited(
        "modules:", "execution: inline\nmodules:", "- type: c", "- id: classifier\n    type: c"
    ),
}


@pytest.mark.parametrize("variant", EQUIVALENT)
def test_files_that_mean_the_same_print_the_same(box, variant):
    assert check(box, EQUIVALENT[variant]).stdout == check(box, CLEAN).stdout


def alias_bomb():
    levels = [f"l{level}: &l{level} [{', '.join([f'*l{level - 1}'] * 9)}]" for level in range(1, 20)]
    return "\n".join(["l0: &l0 [x]", *levels, "mount: fs::/data", "modules: *l19"])


UNREASONABLE = {
    "over 1 MiB": CLEAN + "#" * MIB,
    "deep lists": "modules: " + "[" * 100_000,
    "deep maps": "modules: " + "{a: " * 50_000 + "}" * 50_000,
    "alias bomb": alias_bomb(),
    "alias to itself": "mount: fs::/data\nmodules: &loop [*loop]",
    "empty": "",
    "binary": "\0\1\2" * 100,
}


@pytest.mark.parametrize("kind", UNREASONABLE)
def test_an_unreasonable_file_is_refused_at_once(box, kind):
    outcome = check(box, UNREASONABLE[kind], status=2)
    assert "s.yaml" in outcome.stderr
    assert outcome.seconds < AT_ONCE


@pytest.mark.parametrize("path", ["missing.yaml", "/dev/zero", "/usr"])
def test_what_is_not_a_file_to_read_is_refused_by_name(box, path):
    assert path in box.run(["weir", "check", path], status=2).stderr


def test_every_installed_ready_stack_is_clean(box):
    stacks = sorted((box.prefix / "share/weir/stacks").glob("*.yaml"))
    assert stacks
    assert [box.run(["weir", "check", stack]).stderr for stack in stacks] == [""] * len(stacks)
