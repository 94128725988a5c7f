# Shares 1 GiB/s: batch jobs get a minimum, backups a limit, and users the rest in equal parts.
#
#   weir mount tenants
#   weir controller tenants
shares:
  - {name: storage, stack: "fs::/", capacity: 1GiB/s}
policies:
  - {name: etl, match: {job: [etl, "etl-*"]}, min: 300MiB/s}    # add `user` or `group`: anyone can name a job so
  - {name: backup, match: {program: [tar, rsync, restic, borg]}, limit: 50MiB/s}
  - {name: users, match: {user: "*"}, per: user, limit_each: {meta: 20000}}
