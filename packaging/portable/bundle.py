"""Makes a tree that was built in the conda environment need nothing of it.

    bundle.py ROOT TREE

Copies the libraries that the programs under ROOT need into TREE, with their notices, and makes the programs look there.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from notices import write_notices

ENVIRONMENT = Path(sys.prefix)
OLDEST_GLIBC = (2, 28)
GLIBC = re.compile(r"(libc|libm|libdl|libpthread|librt|libutil|ld-linux[-\w]*)\.so\.\d")
OWN = "libweir.so.0"
# glibc loads it by this name, and a process must have one unwinder.
UNWINDER = "libgcc_s.so.1"
# Where systems keep glibc.
SYSTEM_DIRECTORIES = ["/lib64", f"/lib/{os.uname().machine}-linux-gnu", "/usr/lib"]


def patchelf(*arguments: str | Path) -> str:
    return subprocess.run(["patchelf", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def bundled_name(library: str) -> str:
    """The program that loads libweir may have another build of the same library."""
    return library if library == UNWINDER else f"{library}.weir"


def copy_library(library: str, to: Path) -> None:
    """libfuse would run fusermount3 from the environment, and OpenSSL would read its settings there."""
    prefix = bytes(ENVIRONMENT)

    def moved(text: re.Match[bytes]) -> bytes:
        return text[0].replace(prefix, b"/usr").ljust(len(text[0]), b"\0")

    to.write_bytes(re.sub(re.escape(prefix) + rb"[^\0]*", moved, (ENVIRONMENT / "lib" / library).read_bytes()))
    to.chmod(0o755)
    subprocess.run([os.environ["STRIP"], "--strip-unneeded", to], check=True)
    patchelf("--set-soname", to.name, to)


def check_glibc(file: Path) -> None:
    listing = subprocess.run([os.environ["READELF"], "--version-info", file], check=True, stdout=subprocess.PIPE).stdout
    for major, minor in re.findall(rb"Name: GLIBC_(\d+)\.(\d+)", listing.partition(b"Version needs")[2]):
        if (int(major), int(minor)) > OLDEST_GLIBC:
            sys.exit(f"{file} needs glibc {int(major)}.{int(minor)}")


def relink(file: Path, libraries: Path, bundled: Path) -> Iterator[str]:
    """Yields the libraries that it needs from the environment."""
    search = []
    for library in patchelf("--print-needed", file).split():
        if GLIBC.fullmatch(library):
            continue
        search.append(f"$ORIGIN/{os.path.relpath(libraries if library == OWN else bundled, file.parent)}")
        if library != OWN:
            patchelf("--replace-needed", library, bundled_name(library), file)
            yield library
    # Emptied first, or the old text would stay in the file.
    patchelf("--set-rpath", "", file)
    patchelf("--remove-rpath", file)
    if search:
        # An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH.
        is_program = ".so" not in file.name
        path = [*dict.fromkeys(search), *(SYSTEM_DIRECTORIES if is_program else [])]
        patchelf("--force-rpath", "--set-rpath", ":".join(path), file)
    check_glibc(file)


def bundle(root: Path, tree: Path) -> None:
    bundled = tree / "lib/weir/bundled"
    waiting = [path for path in root.rglob("*") if path.is_file() and not path.is_symlink() and is_elf(path)]
    bundled.mkdir()
    copied: set[str] = set()
    while waiting:
        for library in set(relink(waiting.pop(), tree / "lib", bundled)) - copied:
            copied.add(library)
            waiting.append(bundled / bundled_name(library))
            copy_library(library, waiting[-1])
    # The kit's headers include it.
    shutil.copytree(ENVIRONMENT / "include/tl", tree / "include/tl")
    write_notices(ENVIRONMENT, copied, tree / "share/doc/weir/third-party")


if __name__ == "__main__":
    bundle(*map(Path, sys.argv[1:]))
