# Keeps a backup from crowding out other work. Walking a tree also loads a file server, so `meta` is limited too.
#
#   weir run --stack backup --write-back -- tar cf /mnt/backup/home.tar /home
mount: fs::/
modules:
  - id: limit
    type: token_bucket
    read: 50MiB/s
    write: 50MiB/s
    meta: 2000
  - type: passthrough
