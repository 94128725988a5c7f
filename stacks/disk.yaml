# A block device on which a database's small reads stay fast beside bulk writers.
#
#   weir mount PREFIX/share/weir/stacks/disk.yaml
#   WEIR_JOB=db engine blk::/disk
mount: blk::/disk
modules:
  - type: classifier
    rules: [{match: {job: db}, channel: urgent}]
  - {type: split, size: 128KiB}
  - {id: scheduler, type: priority, depth: 2, channels: {urgent: {priority: high}}}
  - {type: sim_disk, size: 256MiB, bandwidth: 200MiB/s, latency: 100us}
