# Small and large requests take different modules: a small value is stored at once, and a large one is compressed.
# Each value records the transforms that it was written with, so all reads go through `compress`.
mount: kv::/specialized
modules:
  - type: classifier
    rules:
      - {match: {op: write, size: "<16KiB"}, channel: small, next: labkvs}
      - {match: {op: write}, channel: large}
  - type: compress
  - type: labkvs
  - {type: disk, device: /var/lib/weir/specialized.img, size: 10GiB}
