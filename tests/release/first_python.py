"""What a new user of the wheel does first. It runs on Python 3.9."""

import multiprocessing
import tempfile
from pathlib import Path

import weir


def look_up(key):
    return store[key]


with tempfile.TemporaryDirectory() as directory:
    stack = Path(directory, "keys.yaml")
    modules = f"{{type: compress}}, {{type: labkvs}}, {{type: disk, device: {directory}/image, size: 64MiB}}"
    stack.write_text(f"{{mount: 'kv::/keys', modules: [{modules}]}}")
    with weir.Store(stack) as store:
        with store.batch() as batch:
            batch[b"colour"] = b"blue"
        assert dict(store.scan(b"col")) == {b"colour": b"blue"}
    with weir.Store(stack) as store, multiprocessing.get_context("fork").Pool(2) as workers:
        assert workers.map_async(look_up, [b"colour"] * 8).get(60) == [b"blue"] * 8
print("first Python: passed")
