"""Carries SFTP requests to a server, one at a time, at the bytes a second that the file $1 holds at the moment."""

import os
import subprocess
import sys
import time
from pathlib import Path

READ = 5

server = subprocess.Popen(sys.argv[2], stdin=subprocess.PIPE, bufsize=0)
free_at = 0
while len(head := sys.stdin.buffer.read(4)) == 4:
    packet = sys.stdin.buffer.read(int.from_bytes(head, "big"))
    size = len(packet) + (int.from_bytes(packet[-4:], "big") if packet[0] == READ else 0)
    while (speed := int(Path(sys.argv[1]).read_text())) == 0:
        time.sleep(0.01)
    # The slack makes up for oversleeping.
    free_at = max(free_at, time.monotonic() - 0.002) + size / speed
    time.sleep(max(0, free_at - time.monotonic()))
    os.write(server.stdin.fileno(), head + packet)
