# Serves the files of the stack `files` as a key-value store, with their paths as keys. Mount `files` first.
mount: kv::/objects
modules:
  - {type: link, to: "fs::/mnt/lab"}
