"""Gathers the licences of the conda packages whose code a portable tree holds."""

import json
import shutil
import sys
from pathlib import Path

# These are headers or archives, so no file of the tree is named for them. gcc_impl stands for the C++ library.
COMPILED_IN = {"cli11", "cpp-expected", "fmt", "libboost-headers", "gcc_impl", "rapidjson", "spdlog", "yaml-cpp-static"}

INTRODUCTION = """\
# Libraries in this tree

Each is conda-forge's build. Its licence is in the folder of its name, with the recipe that says where its source is
and how it was built. The shared ones lie in `lib/weir/bundled`, and you may put builds of your own in their place. Only
their names, and the paths that they search, have been changed.

| Package | Version | Licence | Linked |
|---|---|---|---|
"""


def write_notices(environment: Path, libraries: set[str], to: Path) -> None:
    files = {f"lib/{library}" for library in libraries}
    rows = []
    for path in sorted(environment.glob("conda-meta/*.json")):
        package = json.loads(path.read_text())
        name, own = package["name"].partition("_linux")[0], files.intersection(package["files"])
        if not own and name not in COMPILED_IN:
            continue
        files -= own
        extracted = Path(package["extracted_package_dir"])
        information = extracted / "info"
        licences = next(filter(Path.is_dir, [information / "licenses", extracted / "share/licenses"]), None)
        if licences is None:
            sys.exit(f"{extracted} has no licence; remove {environment}, and try again")
        shutil.copytree(licences, to / name)
        for recipe in ("meta.yaml", "rendered_recipe.yaml"):
            if (information / "recipe" / recipe).exists():
                shutil.copy(information / "recipe" / recipe, to / name / "recipe.yaml")
        linked = "shared" if own else "compiled in"
        rows.append(f"| {name} | {package['version']} | {package['license']} | {linked} |\n")
    if missing := sorted(files | {name for name in COMPILED_IN if not (to / name).is_dir()}):
        sys.exit(f"no package of {environment} accounts for {', '.join(missing)}")
    (to / "README.md").write_text(INTRODUCTION + "".join(rows))
