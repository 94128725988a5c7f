#!/usr/bin/python3
"""Fails on an include that points the wrong way, and on code for one processor outside guest/arch.

scripts/check_layers.py FILE...     # paths from the repository's root, which is the working directory
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

KIT = ["include/weir", "kit"]
GUEST = ["guest/arch", "guest/shared", "guest/inline", "guest/attach", "guest/door"]
RUNTIME = ["runtime/plan", "runtime/engine", "runtime/queues", "runtime/mount", "runtime/control"]
DOOR = [*KIT, "base", *GUEST]
FREESTANDING = [*KIT, "base/function_ref.hpp", "base/numbers.hpp"]
FREESTANDING_DOOR = [*FREESTANDING, *GUEST]

# What a folder may include besides itself. A folder of labmods/ that is not listed is a module.
MAY_INCLUDE: dict[str, list[str]] = {
    "include/weir": [],
    "kit": KIT,
    "base": KIT,
    **{layer: [*FREESTANDING, *GUEST[:place]] for place, layer in enumerate(GUEST)},
    **{layer: [*KIT, "base", *GUEST[:2], *RUNTIME[:place]] for place, layer in enumerate(RUNTIME)},
    # A module's background work passes the limits of its inline stack.
    "runtime/mount": [*KIT, "base", *GUEST[:3], *RUNTIME[:3]],
    "client/host": [*DOOR, *RUNTIME, "client"],
    "client": DOOR,
    "labmods/fuse": DOOR,
    "labmods/posix_intercept": FREESTANDING_DOOR,
    "labmods/loader_audit": FREESTANDING_DOOR,
    "labmods/seccomp_intercept": [*FREESTANDING_DOOR, "base/resource_limits.hpp"],
    "controller": [*KIT, "base"],
    "python": ["include/weir/weir.h", "include/weir/store.h"],
    "tools": [
        *DOOR,
        *RUNTIME,
        "client",
        "controller",
        "labmods/fuse/fuse.hpp",
        "labmods/profile/table.hpp",
        "labmods/local_cache",
    ],
}
UNCHECKED = ("cmake/", "tests/", "bench/", "examples/")

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)')
FOR_ONE_PROCESSOR = re.compile(
    r"__builtin_ia32|__x86_64__|_X86_64|user_regs_struct|GLIBC_2\.2\.5|%r[a-z]{2}\b|intrin\.h"
)


def is_within(path: str, place: str) -> bool:
    return path == place or path.startswith(place + "/")


def layer_of(file: str) -> str | None:
    listed = next((layer for layer in MAY_INCLUDE if is_within(file, layer)), None)
    return listed or ("/".join(file.split("/")[:2]) if file.startswith("labmods/") else None)


def included_file(file: str, quote: str, name: str) -> str | None:
    """Where the compiler would find it in this repository; None for a library's header."""
    beside = [os.path.join(os.path.dirname(file), name)] if quote == '"' else []
    return next((os.path.normpath(path) for path in [*beside, name, f"include/{name}"] if os.path.isfile(path)), None)


def problems_in(file: str) -> Iterator[str]:
    layer = layer_of(file)
    if layer is None:
        yield f"{file}:1: its folder is no layer; add it to scripts/check_layers.py and docs/architecture.md"
        return
    allowed = [layer, *MAY_INCLUDE.get(layer, ["include/weir"])]
    for number, line in enumerate(Path(file).read_text(errors="replace").splitlines(), 1):
        target = included_file(file, found[1], found[2]) if (found := INCLUDE.match(line)) else None
        if target is not None and target not in allowed and layer_of(target) not in allowed:
            yield f"{file}:{number}: {layer} may not include {target}; it may use {', '.join(allowed)}"
        if layer != "guest/arch" and (specific := FOR_ONE_PROCESSOR.search(line)):
            yield f"{file}:{number}: {specific[0]} depends on the processor, so it belongs in guest/arch"


def main() -> int:
    problems = [problem for file in sys.argv[1:] if not file.startswith(UNCHECKED) for problem in problems_in(file)]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
