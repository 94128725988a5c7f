"""The Debian package, and what it brings beside the programs."""

import json
import re
import socket
import subprocess

import jsonschema
import pytest
import yaml

from harness.commands import shell, unshared
from harness.controller import policy_file
from harness.manual import PAGES, ROOT, blocks
from harness.timing import AT_ONCE

EXAMPLES = [block for page in PAGES for block in blocks(page.read_text(), "yaml")]
SCRIPTS = ROOT / "packaging/debian"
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
    depends = box.run(["dpkg-deb", "--field", package, "Depends"]).stdout.split()
    # Later releases of Debian call it libssl3t64.
    assert {"libc6", "liburing2", "libssl3"} <= {name.removesuffix("t64") for name in depends}
    box.run(["dpkg-deb", "--extract", package, box.root / "unpacked"])
    for name in (
        "doc/weir/copyright",
        "doc/weir/examples/engine/engine.c",
        "man/man1/weir.1.gz",
        "man/man8/mount.labstack.8.gz",
        "weir/monitoring/alerts.yaml",
        "weir/monitoring/dashboard.json",
    ):
        assert (box.root / "unpacked/usr/share" / name).is_file()
    changelog = ["dpkg-parsechangelog", "-l", box.root / "unpacked/usr/share/doc/weir/changelog.gz", "-S", "Version"]
    assert box.run(changelog).stdout == box.run(["dpkg-deb", "--field", package, "Version"]).stdout
    for name in "postinst", "prerm", "postrm":
        assert box.run(["dpkg-deb", "--info", package, name]).stdout == (SCRIPTS / name).read_text()
    box.file("data", 1000)
    weir = box.root / "unpacked/usr/bin/weir"
    outcome = box.run([weir, "run", "--stack", "backup", "--stats", "-", "--", *shell("cat data /proc/self/maps")])
    assert f"{box.root}/unpacked/usr/lib" in outcome.stdout
    assert str(build) not in outcome.stdout
    assert "1000 B" in outcome.stderr


def asked_of_systemd(box, calls, is_booted=True):
    """Runs maintainer scripts as dpkg would, with a /run of their own and a systemd that only takes notes."""
    (box.root / "bin").mkdir()
    for name in "systemctl", "deb-systemd-invoke":
        (box.root / "bin" / name).write_text('#!/bin/sh\necho "$@" >>asked\n')
        (box.root / "bin" / name).chmod(0o755)
    steps = ["mount -t tmpfs none /run", "touch asked", *["mkdir -p /run/systemd/system"] * is_booted]
    script = " && ".join([*steps, *(f"{SCRIPTS}/{call}" for call in calls)])
    box.run(unshared("--mount", shell(script)), env={"PATH": f"{box.root}/bin:{box.environment['PATH']}"})
    return (box.work / "asked").read_text().splitlines()


def test_an_upgrade_reloads_the_units_and_leaves_the_daemon_running(box):
    calls = ["prerm upgrade 2", "postrm upgrade 2", "postinst configure 1"]
    assert asked_of_systemd(box, calls) == ["--system daemon-reload"]


def test_a_removal_stops_the_units_before_systemd_forgets_them(box):
    asked = asked_of_systemd(box, ["prerm remove", "postrm remove"])
    assert asked == ["stop weir-controller.service weir.service", "--system daemon-reload"]


def test_the_package_comes_and_goes_without_systemd(box):
    assert asked_of_systemd(box, ["postinst configure", "prerm remove", "postrm remove"], is_booted=False) == []


def test_a_purge_disables_the_units_and_no_others(box):
    wants = box.root / "etc/systemd/system/multi-user.target.wants"
    wants.mkdir(parents=True)
    for name in "weir.service", "weir-controller.service", "weird.service":
        (wants / name).symlink_to(f"/nowhere/{name}")
    box.run([SCRIPTS / "postrm", "purge"], env={"DPKG_ROOT": str(box.root)})
    assert [path.name for path in wants.iterdir()] == ["weird.service"]


@pytest.mark.parametrize(("server", "is_abstract"), [("daemon", False), ("daemon", True), ("controller", False)])
def test_a_server_tells_systemd_once_it_answers(box, server, is_abstract):
    address = f"{'@' if is_abstract else ''}{box.root}/notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address.replace("@", "\0"))
        manager.settimeout(AT_ONCE)
        arguments = [policy_file(box)] if server == "controller" else []
        box.start(["weir", server, *arguments], {"NOTIFY_SOCKET": address})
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
    ("name", "statuses"), [("ls", ["1", "2"]), ("kv", ["1", "2", "3"]), ("run", ["125", "126", "127", "other"])]
)
def test_a_man_page_lists_each_exit_status_once(prefix, name, statuses):
    section = (prefix / f"share/man/man1/weir-{name}.1").read_text().split(".SH EXIT STATUS")[1].split(".SH")[0]
    assert re.findall(r"^\.B \\&(\w+)", section, re.MULTILINE) == statuses


def test_mount_labstack_has_a_man_page(box, prefix):
    box.require("groff")
    page = box.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", prefix / "share/man/man8/mount.labstack.8"])
    assert page.stderr == ""
    assert "mount.labstack [OPTIONS] FILE" in page.stdout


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
