"""Options and fixtures. To run one file against a build tree:

/usr/bin/python3 -m pytest tests/e2e/test_limits.py --build=build/dev
"""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness.caching import Cache  # noqa: E402
from harness.package import Package  # noqa: E402
from harness.sandbox import Sandbox  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, default="build/dev", help="the build tree (default: %(default)s)")
    parser.addoption("--prefix", type=Path, help="the tree to test (default: a temporary install of the build)")
    parser.addoption("--daemon", default="weir", help="what runs as `weir` in `weir daemon`, such as a sanitized build")
    parser.addoption("--soak", type=int, default=4, help="seconds for each long fio run (default: %(default)s)")


@contextmanager
def public_directory():
    """Unlike pytest's own temporary directories, this one lets other users in."""
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="weir-e2e-") as name:
        os.chmod(name, 0o755)
        yield Path(name).resolve()


@pytest.fixture(scope="session")
def build(pytestconfig):
    return pytestconfig.getoption("build").resolve()


@pytest.fixture(scope="session")
def prefix(pytestconfig, build):
    if given := pytestconfig.getoption("prefix"):
        yield given.resolve()
        return
    with public_directory() as directory:
        subprocess.run(["cmake", "--install", build, "--prefix", directory], check=True, timeout=60)
        yield directory


@pytest.fixture
def box(pytestconfig, prefix, build):
    with public_directory() as root:
        sandbox = Sandbox(root, prefix, programs=build / "e2e-programs", daemon=pytestconfig.getoption("daemon"))
        yield sandbox
        sandbox.kill_processes()


@pytest.fixture
def daemon(box):
    """A running daemon, with nothing mounted, in the sandbox's WEIR_DIR."""
    return box.start_daemon()


@pytest.fixture
def cache(box):
    return Cache(box)


@pytest.fixture
def package(box, build):
    return Package(box, build)
