# Small and large requests take different modules: a small value is stored at once, and a large one is compressed.
# Each value records what it was written with, so reads all go the long way.
mount: kv::/specialized
modules:
  - type: classifier
    rules:
      - {match: {op: write, size: "<16KiB"}, channel: small, next: labkvs}
      - {match: {op: write}, channel: large}
  - type: compress
  - type: labkvs
  - {type: disk, device: /var/lib/weir/specialized.img, size: 10GiB}
