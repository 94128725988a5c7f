// The keys of a saved report. The writer and the reader both follow these lists.
#pragma once

#include "tools/weir/report/report.hpp"

namespace weir::cli::reports {

inline constexpr uint64_t saved_version = 1;

enum class Presence : bool { optional, required };

/// Each overload calls `visit(key, member, presence)` for the members of one struct, which may be const.
template <class Given, class Struct>
concept OfType = std::is_same_v<std::remove_const_t<Given>, Struct>;

template <class Row>
void for_each_counter(Row& row, auto visit) {
  visit("read_bytes", row.read_bytes, Presence::required);
  visit("write_bytes", row.write_bytes, Presence::required);
  visit("read_ops", row.read_ops, Presence::required);
  visit("write_ops", row.write_ops, Presence::required);
  visit("meta_ops", row.meta_ops, Presence::required);
  visit("failed_ops", row.failed_ops, Presence::required);
  visit("seconds", row.seconds, Presence::required);
  visit("sync_ops", row.sync_ops, Presence::optional);
  visit("open_ops", row.open_ops, Presence::optional);
  visit("missing_ops", row.missing_ops, Presence::optional);
  visit("sequential_ops", row.sequential_ops, Presence::optional);
}

void for_each_key(OfType<Counters> auto& counters, auto visit) { for_each_counter(counters, visit); }

void for_each_key(OfType<File> auto& file, auto visit) {
  visit("path", file.path, Presence::required);
  for_each_counter(file, visit);
  visit("read_extent", file.read_extent, Presence::optional);
}

void for_each_key(OfType<Directory> auto& directory, auto visit) {
  visit("path", directory.path, Presence::required);
  for_each_counter(directory, visit);
  visit("own", directory.own, Presence::optional);
}

void for_each_key(OfType<Process> auto& process, auto visit) {
  visit("pid", process.pid, Presence::required);
  visit("program", process.program, Presence::required);
  visit("user", process.user, Presence::optional);
  visit("job", process.job, Presence::optional);
  for_each_counter(process, visit);
}

void for_each_key(OfType<Bucket> auto& bucket, auto visit) {
  visit("most", bucket.most, Presence::required);
  visit("count", bucket.count, Presence::required);
}

void for_each_key(OfType<Call> auto& call, auto visit) {
  visit("name", call.name, Presence::required);
  visit("count", call.count, Presence::required);
  visit("failed", call.failed, Presence::required);
  visit("seconds", call.seconds, Presence::required);
  visit("p50_seconds", call.saved_p50_seconds, Presence::required);
  visit("p99_seconds", call.saved_p99_seconds, Presence::required);
  visit("latencies", call.latencies, Presence::optional);
  visit("sizes", call.sizes, Presence::optional);
}

void for_each_key(OfType<Sample> auto& sample, auto visit) {
  visit("seconds", sample.seconds, Presence::required);
  visit("read_bytes", sample.read_bytes, Presence::required);
  visit("write_bytes", sample.write_bytes, Presence::required);
  visit("data_ops", sample.data_ops, Presence::required);
  visit("meta_ops", sample.meta_ops, Presence::required);
}

void for_each_key(OfType<CacheCounters> auto& cache, auto visit) {
  visit("hits", cache.hits, Presence::optional);
  visit("misses", cache.misses, Presence::optional);
  visit("saved_bytes", cache.saved_bytes, Presence::optional);
  visit("fetched_bytes", cache.fetched_bytes, Presence::optional);
  visit("evictions", cache.evictions, Presence::optional);
}

/// All but the version and the lists of rows, which are streamed.
void for_each_key(OfType<Report> auto& report, auto visit) {
  visit("command", report.command, Presence::optional);
  visit("options", report.options, Presence::optional);
  visit("elapsed_seconds", report.elapsed_seconds, Presence::optional);
  visit("waited_seconds", report.waited_seconds, Presence::optional);
  visit("total", report.total, Presence::optional);
  visit("cache", report.cache, Presence::optional);
  visit("remote_mounts", report.remote_mounts, Presence::optional);
  visit("most_files", report.most_files, Presence::optional);
  visit("folded_files", report.folded_files, Presence::optional);
  visit("folded_processes", report.folded_processes, Presence::optional);
  visit("untimed_ops", report.untimed_ops, Presence::optional);
  visit("traced_events", report.traced_events, Presence::optional);
  visit("dropped_events", report.dropped_events, Presence::optional);
}

}  // namespace weir::cli::reports
