# Keeps RocksDB's compactions out of the way of its reads and flushes. Copy it, and give it your device's capacity.
#
#   weir run --policy rocksdb -- db_bench --benchmarks=fillrandom,readwhilewriting
interval: 50ms
shares:
  - {name: device, stack: "fs::/", capacity: 200MiB/s, algorithm: tail_latency, floor: 10MiB/s}
policies:
  # <weir/rocksdb.hpp> sets the contexts. Without it, thread names can only distinguish flushes from compactions.
  - {name: compaction_l0, match: {context: compaction_l0}}
  - {name: flush, match: {thread: "rocksdb:high*"}}
  - {name: compaction, match: {thread: ["rocksdb:low*", "rocksdb:bottom*"]}}
  - {name: tagged_flush, parent: flush, match: {context: flush}}
  - {name: tagged_compaction, parent: compaction, match: {context: compaction}}
