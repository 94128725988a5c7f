# A key-value store in an image.
mount: kv::/lab
modules:
  - type: labkvs
  - {type: disk, device: /var/lib/weir/keys.img, size: 10GiB}
