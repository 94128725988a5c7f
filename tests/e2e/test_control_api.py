"""The examples of docs/control-api.md."""

import json
import re
from pathlib import Path

from harness.commands import shell

ROOT = Path(__file__).resolve().parents[2]
BLOCKS = "".join(re.findall(r"^```console\n(.*?)^```", (ROOT / "docs/control-api.md").read_text(), re.M | re.S))
EXAMPLES = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", BLOCKS, re.M)


def covers(actual, shown):
    """Whether `actual` has all that is shown, with a list's items in the same order."""
    if isinstance(shown, dict):
        return isinstance(actual, dict) and all(key in actual and covers(actual[key], shown[key]) for key in shown)
    if isinstance(shown, list):
        rest = iter(actual)
        return all(any(covers(item, wanted) for item in rest) for wanted in shown)
    return actual == shown


def test_every_example_gives_what_it_shows(box, daemon):
    for command, shown in EXAMPLES:
        if shown.startswith("weir: "):
            assert box.run(shell(command), status=None).stderr == shown
        else:
            result = json.loads(box.run(shell(command)).stdout)
            assert covers(result, json.loads(shown)), f"{command} gave {result}"


def test_every_method_has_an_example():
    sources = "".join(path.read_text() for path in (ROOT / "runtime/control").glob("*.cc"))
    assert {command.split()[2] for command, _ in EXAMPLES} == set(re.findall(r'\{"(\w+)", Access::', sources))
