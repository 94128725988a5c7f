# A stack for fair_share.py. It has no rules or limits of its own.
mount: fs::/data
modules:
  - type: classifier
  - type: token_bucket
  - type: passthrough
