"""The package as a whole: its command, its binary, and the examples of docs/python.md."""

import re

import pytest

from harness.commands import arguments
from harness.manual import ROOT, blocks, files_of

PAGE = ROOT / "docs/python.md"


@pytest.mark.parametrize("locale", [[], ["LC_CTYPE=C"], ["LANG=C.UTF-8"]])
def test_the_command_passes_on_the_environment_and_signals_that_it_was_given(box, package, locale):
    given = [f"{name}={box.environment[name]}" for name in ("PATH", "PYTHONPATH", "WEIR_DIR")]
    start = ["env", "-i", "--default-signal", "--ignore-signal=HUP", *given, *locale, "ODD=\udce9=x"]

    def seen_under(weir):
        probe = ["sh", "-c", "grep -E '^Sig(Ign|Blk)' /proc/self/status; env; exit 7"]
        lines = box.run(arguments(start, weir, "run --limit 1T --", probe), status=7).stdout.splitlines()
        return [line for line in lines if not line.startswith(("WEIR_RUNTIMES=", "LD_"))]

    assert seen_under([package.interpreter, "-m", "weir"]) == seen_under("weir")


def test_the_package_knows_its_version_and_its_tree(box, package):
    version = package.run("print(weir.__version__)").strip()
    prefix = box.run([package.interpreter, "-m", "weir", "--prefix"]).stdout.strip()
    assert version in box.run([f"{prefix}/bin/weir", "--version"]).stdout.split()


def test_the_package_prefers_its_own_libweir(box, package):
    (box.root / "libweir.so.0").write_text("not a library")
    box.run([package.interpreter, "-c", "import weir"], env={"LD_LIBRARY_PATH": str(box.root)})


def test_libweir_needs_none_of_the_static_tls_that_other_libraries_may_have_used_up(box, prefix):
    dynamic_section = box.run(["readelf", "--dynamic", next(prefix.glob("lib*/libweir.so"))]).stdout
    assert "SONAME" in dynamic_section
    assert "STATIC_TLS" not in dynamic_section


def test_a_plain_install_has_no_package(prefix):
    assert [path for path in prefix.rglob("*") if path.name.startswith(("_native", "_weir_command"))] == []


def test_the_examples_of_the_manual_print_what_it_says(box, package, daemon):
    for name, text in files_of(PAGE).items():
        (box.work / name).write_text(text.replace("/var/tmp", str(box.root)))
    box.run("weir mount data.yaml")
    examples = blocks(PAGE.read_text(), "python")
    assert len(examples) > 4
    for example in examples:
        (box.work / "example.py").write_text(example)
        shown = re.findall(r"print\(.*\) +# (.*)", example)
        assert box.run([package.interpreter, "example.py"]).stdout.splitlines() == shown
