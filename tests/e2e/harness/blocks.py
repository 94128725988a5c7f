"""Block stacks, and the clients of the native API."""

import json
import shutil

import pytest

from harness.commands import arguments

NAME = "blk::/disk"
RAM = {"type": "ram", "size": "16MiB"}


def library_directory(box):
    return next(box.prefix.rglob("libweir.so")).parent


def nbd_plugin(box):
    box.require("nbdkit")
    plugin = library_directory(box) / "weir/nbdkit-weir-plugin.so"
    if not plugin.exists():
        pytest.skip("the NBD door was not built")
    return plugin


def block_stack(box, *modules, file="disk.yaml", **keys):
    path = box.root / file
    path.write_text(json.dumps({"mount": NAME, "modules": modules} | keys))
    return path


def mount_blocks(box, *modules, status=0, **keys):
    return box.run(["weir", "mount", block_stack(box, *modules, **keys)], status=status)


def native(box, case, stack=NAME):
    """A case of programs/native.cc, from a place that other users can reach."""
    program = box.root / "native"
    if not program.exists():
        shutil.copy(box.programs / "native", program)
    return arguments(["env", f"LD_LIBRARY_PATH={library_directory(box)}", program, case, stack])


def queue_files(box):
    return sorted(box.weir_dir.glob("queue-*"))
