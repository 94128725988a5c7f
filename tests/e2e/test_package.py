"""The Debian package, and what it brings beside the programs."""

import json
import re
import socket
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

from harness.commands import shell
from harness.controller import policy_file
from harness.timing import AT_ONCE

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = [
    block
    for page in sorted(ROOT.glob("docs/*.md"))
    for block in re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.M | re.S)
]
KINDS = {"mount": "stack", "shares": "policy", "window": "workload"}


def command_names(box):
    return re.findall(r"^  ([a-z]+)  ", box.run("weir --help").stdout, re.M)


def validate(prefix, text):
    document = yaml.safe_load(text)
    kind = next(kind for key, kind in KINDS.items() if key in document)
    jsonschema.validate(document, json.loads((prefix / f"share/weir/schemas/{kind}.json").read_text()))


def test_the_package_names_its_libraries_and_works_where_it_is_unpacked(box, build):
    box.require("dpkg-deb", "dpkg-shlibdeps", "file")
    subprocess.run(["cpack", "-B", box.root / "made"], cwd=build, check=True, timeout=120)
    (package,) = (box.root / "made").glob("weir_*.deb")
    assert {"libc6", "liburing2", "libssl3"} <= set(box.run(["dpkg-deb", "--field", package, "Depends"]).stdout.split())
    box.run(["dpkg-deb", "--extract", package, box.root / "unpacked"])
    box.file("data", 1000)
    weir = box.root / "unpacked/usr/bin/weir"
    outcome = box.run([weir, "run", "--stack", "backup", "--stats", "-", "--", *shell("cat data /proc/self/maps")])
    assert f"{box.root}/unpacked/usr/lib" in outcome.stdout
    assert str(build) not in outcome.stdout
    assert "1000 B" in outcome.stderr


@pytest.mark.parametrize("server", ["daemon", "controller"])
def test_a_server_tells_systemd_once_it_answers(box, server):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(box.root / "notify"))
        manager.settimeout(AT_ONCE)
        arguments = [policy_file(box)] if server == "controller" else []
        box.start(["weir", server, *arguments], {"NOTIFY_SOCKET": manager.getsockname()})
        assert manager.recv(100) == b"READY=1"
    box.run("weir ls" if server == "daemon" else "weir status")


def test_every_command_has_a_man_page_with_all_its_options(box, prefix):
    box.require("groff")
    names = command_names(box)
    assert "run" in names
    for name in names:
        page = box.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", prefix / f"share/man/man1/weir-{name}.1"])
        assert page.stderr == ""
        options = set(re.findall(r"--[a-z][a-z-]+", box.run(["weir", name, "--help"]).stdout)) - {"--help"}
        assert options <= set(re.findall(r"--[a-z][a-z-]+", page.stdout))


@pytest.mark.parametrize(
    ("typed", "offered"), [("unm", "unmount"), ("run --lim", "--limit"), ("stats f", "fs::/data"), ("run -- --l", "")]
)
def test_bash_completes(box, prefix, daemon, typed, offered):
    box.mount(mount="fs::/data")
    script = 'source "$0"; COMP_WORDS=(weir $1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _weir; echo "${COMPREPLY[@]}"'
    completion = prefix / "share/bash-completion/completions/weir"
    assert box.run(["bash", "-c", script, completion, typed]).stdout.strip() == offered


def test_the_schemas_accept_the_ready_files_and_the_manuals(prefix):
    texts = [path.read_text() for path in ROOT.glob("stacks/**/*.yaml")]
    texts += [text for text in EXAMPLES if re.search(rf"^({'|'.join(KINDS)}):", text, re.M)]
    assert len(texts) > 10
    for text in texts:
        validate(prefix, text)


@pytest.mark.parametrize(
    "text",
    [
        "{mount: 'fs::/', modules: [{type: token_bucket, rat: 1M}]}",
        "{mount: 'fs::/', modules: [{type: classifier, rules: [{per: planet}]}]}",
        "{shares: [{name: s}]}",
        "{window: [0, 1], jobs: [{name: a, compute: 1, io: 1, iterations: 1, colour: red}]}",
    ],
)
def test_the_schemas_refuse_a_slip(prefix, text):
    with pytest.raises(jsonschema.ValidationError):
        validate(prefix, text)
