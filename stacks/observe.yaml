# Limits nothing. Counts calls by their size, to show how a program does its I/O before a limit is chosen.
#
#   weir run --stack observe --stats - -- git status
mount: fs::/
modules:
  - type: classifier
    rules:
      - {match: {op: meta}, channel: metadata}
      - {match: {op: sync}, channel: sync}
      - {match: {size: ">=1MiB"}, channel: large}
      - {match: {size: ">=32KiB"}, channel: medium}
      - {match: {op: [read, write]}, channel: small}
  - type: passthrough
