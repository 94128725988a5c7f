// What `weir profile` has learnt of one run. It comes from a module's counters, or from a saved file.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace weir::cli::reports {

struct Counters {
  uint64_t read_ops = 0;
  uint64_t read_bytes = 0;
  uint64_t write_ops = 0;
  uint64_t write_bytes = 0;
  uint64_t sync_ops = 0;
  /// The calls that `--meta` limits.
  uint64_t meta_ops = 0;
  /// These are among the metadata calls.
  uint64_t open_ops = 0;
  uint64_t failed_ops = 0;
  /// Of the failures, those with ENOENT or ENOTDIR.
  uint64_t missing_ops = 0;
  /// Reads and writes that began at the start of the file, or where the last one ended.
  uint64_t sequential_ops = 0;
  /// In calls, summed over threads. It includes waits for limits.
  double seconds = 0;

  Counters& operator+=(const Counters& other) {
    for (const auto member : {&Counters::read_ops, &Counters::read_bytes, &Counters::write_ops, &Counters::write_bytes,
                              &Counters::sync_ops, &Counters::meta_ops, &Counters::open_ops, &Counters::failed_ops,
                              &Counters::missing_ops, &Counters::sequential_ops}) {
      this->*member += other.*member;
    }
    seconds += other.seconds;
    return *this;
  }
};

struct File : Counters {
  /// Any bytes but null: it need not be UTF-8.
  std::string path;
  /// The end of the furthest read. A file with several times as many `read_bytes` was read again and again.
  uint64_t read_extent = 0;
};

/// The counters are those of the directory and of all that lies beneath it.
struct Directory : Counters {
  std::string path;
  /// Calls on the directory itself, and on the files that were folded into it.
  Counters own;
};

struct Process : Counters {
  /// 0 for processes that were folded together.
  uint32_t pid = 0;
  std::string program;
  std::string user;
  std::string job;
};

/// `count` values were above the last bucket's `most`, and at most this one's. Empty buckets are left out.
struct Bucket {
  double most = 0;
  uint64_t count = 0;
};

struct Call {
  /// Its `op` in rules.
  std::string name;
  uint64_t count = 0;
  uint64_t failed = 0;
  double seconds = 0;
  /// In seconds, four buckets for each doubling.
  std::vector<Bucket> latencies;
  /// For reads and writes: the bytes that moved, by powers of two. Those that moved none, as at the end of a file, are
  /// in a bucket of their own with a `most` of 0.
  std::vector<Bucket> sizes;
  /// From a saved report. They are used only where it has no `latencies`.
  double saved_p50_seconds = 0;
  double saved_p99_seconds = 0;
};

/// What happened between the last sample and this one.
struct Sample {
  /// Since the run began.
  double seconds = 0;
  uint64_t read_bytes = 0;
  uint64_t write_bytes = 0;
  uint64_t data_ops = 0;
  uint64_t meta_ops = 0;
};

/// What the run's caches did. All zeroes if it had none.
struct CacheCounters {
  uint64_t hits = 0;
  uint64_t misses = 0;
  uint64_t saved_bytes = 0;
  uint64_t fetched_bytes = 0;
  uint64_t evictions = 0;
};

struct Report {
  std::vector<std::string> command;
  /// The run's options that say which stacks it had, and where.
  std::vector<std::string> options;
  double elapsed_seconds = 0;
  /// The part of all `seconds` that went on waiting for Weir's own limits.
  double waited_seconds = 0;
  Counters total;
  CacheCounters cache;
  /// The mount points of the network and FUSE file systems that the run used.
  std::vector<std::string> remote_mounts;

  /// Visits the files in any order, as often as it is called. There may be millions, so nothing keeps them all.
  /// `total` is the sum of the files and of each directory's `own`.
  std::function<void(const std::function<void(const File&)>&)> for_each_file;
  /// Every ancestor of a file is here, and `/` is. Sorted by path.
  std::vector<Directory> directories;
  std::vector<Process> processes;
  std::vector<Call> calls;
  /// At most 512 samples.
  std::vector<Sample> timeline;

  /// How many files and directories the profile has room for, and how often one was folded into its directory.
  uint64_t most_files = 0;
  uint64_t folded_files = 0;
  uint64_t folded_processes = 0;
  /// Calls that are counted as they were asked for, with no time and no result, as asynchronous ones are.
  uint64_t untimed_ops = 0;
  /// With `--trace`.
  uint64_t traced_events = 0;
  uint64_t dropped_events = 0;
};

}  // namespace weir::cli::reports
