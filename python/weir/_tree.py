"""Finds the installed tree that the package holds."""

import os


def prefix() -> str:
    """The directory with Weir's bin, include, lib and share, as for CMAKE_PREFIX_PATH."""
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "tree")
