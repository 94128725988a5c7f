# Shares a machine's storage among a batch job, backups and everyone else.
#
#   weir mount tenants
#   weir run --job etl -- sort big -o sorted
mount: fs::/
allow: {user: "*"}
modules:
  - type: classifier
    rules:
      - match: {job: [etl, "etl-*"]}
        channel: etl
      - match: {program: [tar, rsync, restic, borg]}
        channel: backup
      - match: {user: "*"}
        channel: users
        per: user             # users/alice, users/bob: each has the limits of `users` to itself
  - id: limit
    type: token_bucket
    rate: 1GiB/s              # all channels together
    channels:
      etl: {rate: 200MiB/s}
      backup: {rate: 50MiB/s}
      users: {rate: 500MiB/s, meta: 20000}
  - type: passthrough
