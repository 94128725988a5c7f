# Holds the p99 of RocksDB's own reads and log writes by slowing its flushes and compactions. It needs no capacity.
#
#   weir run --policy rocksdb-latency -- db_bench --benchmarks=fillrandom,readwhilewriting
interval: 50ms
shares:
  - {name: device, stack: "fs::/"}
policies:
  # Writes stall if flushes fall behind.
  - {name: flush, match: {thread: "rocksdb:high*"}, weight: 16}
  - {name: compaction, match: {thread: ["rocksdb:low*", "rocksdb:bottom*"]}}
  - {name: foreground, latency: 10ms}
