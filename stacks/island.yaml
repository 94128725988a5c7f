# A data island: scratch files in memory for one run, with no `permissions` and so no checks. Only the runtime's user
# can reach it at all.
#
#   weir run --stack island -- sh -c 'cd /island && make -f ~/project/Makefile'
mount: fs::/island
modules:
  - type: labfs
  - type: labkvs
  - {type: ram, size: 4GiB}
