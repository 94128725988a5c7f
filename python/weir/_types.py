"""The types of arguments."""

import os
import sys
from typing import Any, Union

Path = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]

if sys.version_info >= (3, 12):
    from collections.abc import Buffer as Buffer
else:
    from array import array
    from mmap import mmap

    # Any contiguous buffer works, but older versions have no name for that.
    Buffer = Union[bytes, bytearray, memoryview, mmap, "array[Any]"]
