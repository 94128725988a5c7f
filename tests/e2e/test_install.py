"""The installed tree works wherever it is moved, for users and for programs built against it."""

import json
import shutil
from pathlib import Path

import pytest

from harness.commands import arguments, shell
from harness.modules import classifier, rule
from harness.stats import Stats

OUTSIDE_PROJECT = Path(__file__).resolve().parent / "outside"


@pytest.fixture(autouse=True)
def _data(box):
    box.file("data", 4000)


def copy_of_the_tree(box, name):
    return shutil.copytree(box.prefix, box.root / name, symlinks=True)


def count_with(box, weir, status=0):
    command = [weir, "run", "--limit", "1T", "--path", ".", "--stats", box.stats_file, "--", "env", "-i", "cat", "data"]
    return box.run(command, status=status)


def test_a_moved_tree_uses_its_own_interposer_and_ready_stacks(box):
    tree = copy_of_the_tree(box, "moved")
    maps = box.run([tree / "bin/weir", "run", "--stack", "tenants", "--", "cat", "/proc/self/maps"]).stdout
    assert f"{tree}/lib" in maps
    assert str(box.prefix) not in maps


def test_a_moved_tree_mounts_through_mount_labstack(box, daemon):
    box.run([copy_of_the_tree(box, "moved") / "sbin/mount.labstack", box.stack()], env={"PATH": "/nowhere"})
    assert box.daemon_stats().mounts == [box.mount_name]


def test_weir_works_through_a_symbolic_link(box):
    link = box.root / "weir"
    link.symlink_to(box.prefix / "bin/weir")
    count_with(box, link)
    assert Stats(box.stats_file.read_text()).total("read_bytes") == 4000


@pytest.mark.parametrize(
    ("name", "command"),
    [("a space", "env -i cat data"), ("a:colon", "ticking-static stat 1"), ("a$LIB", "--cache ../cache cat data")],
)
def test_a_tree_works_under_a_prefix_that_ld_preload_cannot_spell(box, name, command):
    weir = copy_of_the_tree(box, name) / "bin/weir"
    outcome = box.run(
        arguments([weir, "run", "--strict", "--limit=1T", "--path=.", "--stats", box.stats_file], command)
    )
    assert outcome.stderr == ""
    assert Stats(box.stats_file.read_text()).total("meta_ops") > 0
    link = Path(json.loads(box.run([weir, "doctor", "--json"]).stdout)["checks"][0]["detail"]).parent
    assert link.resolve().is_relative_to(box.root)
    link.unlink()


def test_a_tree_without_its_interposer_refuses_to_run(box):
    tree = copy_of_the_tree(box, "damaged")
    next(tree.rglob("libweir_intercept.so")).unlink()
    assert "libweir_intercept.so" in count_with(box, tree / "bin/weir", status=125).stderr


@pytest.fixture(params=["cmake", "pkg-config"])
def tagger(request, box):
    """outside/tagger.c, built against a moved tree."""
    tree = copy_of_the_tree(box, "moved")
    output = box.root / "outside"
    if request.param == "cmake":
        box.run(["cmake", "-G", "Ninja", "-S", OUTSIDE_PROJECT, "-B", output, f"-DCMAKE_PREFIX_PATH={tree}"])
        box.run(["cmake", "--build", output])
    else:
        output.mkdir()
        script = """
            gcc -std=c99 -pedantic -Wall -Werror -D_POSIX_C_SOURCE=200809L -pthread "$0" -o "$1" \
                $(pkg-config --cflags --libs weir) -Wl,-rpath,$(pkg-config --variable=libdir weir)
        """
        search_path = {"PKG_CONFIG_PATH": str(next(tree.rglob("weir.pc")).parent)}
        box.run([*shell(script), OUTSIDE_PROJECT / "tagger.c", output / "tagger"], env=search_path)
    return output / "tagger"


def test_a_c_program_tags_only_the_calling_thread_until_it_drops_the_tag(box, tagger):
    rules = classifier(rule("flush", context="flush"), rule("batch", context="batch"))
    stats = box.through([rules], [tagger], env={"WEIR_CONTEXT": "batch"}).stats
    assert stats.by_channel("read_bytes") == {"flush": 20, "batch": 4301}


def test_tagging_does_nothing_when_weir_is_absent(box, tagger):
    outcome = box.run([tagger])
    assert (outcome.stdout, outcome.stderr) == ("", "")


def test_a_cpp_program_gets_the_standard_that_the_headers_need_from_the_cmake_package(box):
    (box.work / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.25)
        project(user LANGUAGES CXX)
        find_package(weir REQUIRED)
        add_executable(user user.cc)
        target_link_libraries(user PRIVATE weir::weir)
    """)
    (box.work / "user.cc").write_text('#include <weir/store.hpp>\nint main() { weir::client::Batch{}.erase("key"); }\n')
    box.run(shell(f"cmake -G Ninja -B built -DCMAKE_PREFIX_PATH={box.prefix} && cmake --build built && built/user"))
