# Schedules the I/O phases of periodic jobs by SET-10. Copy it, and give it your file system's name and capacity.
shares:
  - {name: scratch, stack: "fs::/", capacity: 1GiB/s, algorithm: io_sets}
