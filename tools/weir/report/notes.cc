#include "tools/weir/report/notes.hpp"

#include <fmt/core.h>

#include <weir/quantity.hpp>

#include "tools/weir/report/figures.hpp"

namespace weir::cli::reports {

std::vector<std::string> notes_on(const Report& report) {
  const auto count = [](uint64_t number) { return count_text(double(number)); };
  std::vector<std::string> notes;
  if (report.waited_seconds > 0) {
    notes.push_back(fmt::format("Waiting for Weir's limits took {}, {} of the time in calls.",
                                seconds_text(report.waited_seconds),
                                percent_text(ratio(report.waited_seconds, report.total.seconds))));
  }
  if (const CacheCounters& cache = report.cache; cache.hits > 0 || cache.misses > 0) {
    notes.push_back(fmt::format("The cache had {} hits, {} misses and {} evictions.", count(cache.hits),
                                count(cache.misses), count(cache.evictions)));
    notes.push_back(fmt::format("It saved {} and fetched {}.", rounded_bytes(double(cache.saved_bytes)),
                                rounded_bytes(double(cache.fetched_bytes))));
  }
  if (report.folded_files > 0) {
    notes.push_back(fmt::format("Past {} files, {} were folded into their directories; totals stay exact.",
                                count(report.most_files), count(report.folded_files)));
  }
  if (report.folded_processes > 0) {
    notes.push_back(
        fmt::format("Processes that were folded into one row: {}; totals stay exact.", count(report.folded_processes)));
  }
  if (report.untimed_ops > 0) {
    notes.push_back(fmt::format("Untimed calls, counted as they were submitted: {}.", count(report.untimed_ops)));
  }
  if (report.dropped_events > 0) {
    notes.push_back(fmt::format("The trace has {} events, and {} more were dropped; totals stay exact.",
                                count(report.traced_events), count(report.dropped_events)));
  }
  return notes;
}

}  // namespace weir::cli::reports
