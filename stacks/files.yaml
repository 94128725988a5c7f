# A compressed file system in an image. `weir run -- CMD` reaches it; add `vfs: true` for every other process too.
mount: fs::/mnt/lab
modules:
  - type: permissions
  - type: labfs
  - type: compress
  - type: labkvs
  - {type: disk, device: /var/lib/weir/files.img, size: 10GiB}
