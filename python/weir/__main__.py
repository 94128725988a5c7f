"""`python -m weir --prefix` prints where the installed tree is. Any other arguments go to the `weir` command."""

import sys

import _weir_command
from weir import prefix

if sys.argv[1:] == ["--prefix"]:
    print(prefix())
else:
    _weir_command.main()
