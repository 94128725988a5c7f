# The files of the stack `files`, as values whose keys are their paths. Mount that first.
mount: kv::/objects
modules:
  - {type: link, to: "fs::/mnt/lab"}
