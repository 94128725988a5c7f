#include "runtime/mount/history.hpp"

#include <algorithm>

namespace weir {
namespace {

/// What the allocator, the map's node and the shared pointers add to an object, at most.
constexpr size_t allocation_overhead = 192;

size_t bytes_of(const Consumer& consumer) {
  return sizeof consumer + allocation_overhead + consumer.stack->mount.size() + consumer.channel.size() +
         consumer.job.size() + consumer.program.size();
}

/// Leaves one row for each consumer.
void coalesce(std::vector<History::Row>& rows) {
  std::ranges::sort(rows, {}, &History::Row::consumer);
  std::vector<History::Row> merged;
  for (History::Row& row : rows) {
    if (merged.empty() || merged.back().consumer != row.consumer) {
      merged.push_back(std::move(row));
      continue;
    }
    merged.back().usage += row.usage;
    merged.back().first = std::min(merged.back().first, row.first);
    merged.back().last = std::max(merged.back().last, row.last);
  }
  merged.shrink_to_fit();
  rows = std::move(merged);
}

}  // namespace

double Usage::weight() const {
  const auto at = [this](counter::Index index) { return static_cast<double>((*this)[index]); };
  using namespace counter;
  return at(read_bytes) + at(write_bytes) + 4096 * (at(read_ops) + at(write_ops) + at(meta_ops) + at(sync_ops)) +
         at(wait_ns) / 1000;
}

std::shared_ptr<const Consumer> History::shared(const Consumer& consumer) {
  const auto [place, is_new] = consumers_.try_emplace(consumer);
  if (std::shared_ptr<const Consumer> known = place->second.lock()) return known;
  consumer_bytes_ += bytes_of(consumer);
  const std::shared_ptr<const Consumer> added{&place->first, [this, at = place](const Consumer* last) {
                                                consumer_bytes_ -= bytes_of(*last);
                                                consumers_.erase(at);
                                              }};
  place->second = added;
  return added;
}

void History::add(const Consumption& consumption, Instant first, Instant last) {
  std::vector<Row> rows;
  for (const auto& [consumer, usage] : consumption) rows.push_back({shared(consumer), usage, first, last});
  if (!rows.empty()) append(0, std::move(rows), last);

  for (size_t tier = 0; tier < tiers.size(); ++tier) {
    const auto& [interval, kept] = tiers.at(tier);
    const Intervals& own = intervals_.at(tier);
    while (!own.empty() &&
           (own.row_count > most_rows_in_a_tier || Instant{(own.front().number + 1) * interval} + kept <= last)) {
      retire_oldest(tier);
    }
  }
  for (size_t tier = tiers.size() - 1; bytes_used() > most_bytes;) {
    if (intervals_.at(tier).empty()) {
      --tier;
    } else {
      retire_oldest(std::exchange(tier, tiers.size() - 1));
    }
  }
}

void History::append(size_t tier, std::vector<Row> rows, Instant time) {
  Intervals& own = intervals_.at(tier);
  const int64_t number = time.time_since_epoch() / tiers.at(tier).interval;
  if (own.empty() || own.back().number < number) own.push_back({number, {}});
  std::vector<Row>& all = own.back().rows;
  const size_t earlier_count = all.size();
  std::ranges::copy(all, std::back_inserter(rows));
  coalesce(rows);
  if (rows.size() > most_rows_in_an_interval) fold_smallest(rows);
  all = std::move(rows);
  own.row_count += all.size() - earlier_count;
}

void History::fold_smallest(std::vector<Row>& rows) {
  std::ranges::sort(rows, std::greater{}, [](const Row& row) { return row.usage.weight(); });
  for (Row& row : std::span{rows}.subspan(most_rows_in_an_interval)) row.consumer = shared({row.consumer->stack});
  coalesce(rows);
}

void History::retire_oldest(size_t tier) {
  Intervals& own = intervals_.at(tier);
  Interval oldest = std::move(own.front());
  own.pop_front();
  own.row_count -= oldest.rows.size();
  if (tier + 1 < tiers.size()) {
    append(tier + 1, std::move(oldest.rows), Instant{oldest.number * tiers.at(tier).interval});
    return;
  }
  for (const Row& row : oldest.rows) complete_since_ = std::max(complete_since_, row.last);
}

void History::each_row(Instant since, Instant until, FunctionRef<void(const Row& row)> visit) const {
  for (const Intervals& own : intervals_) {
    for (const Interval& interval : own) {
      for (const Row& row : interval.rows) {
        if (row.last > since && row.first <= until) visit(row);
      }
    }
  }
}

size_t History::bytes_used() const {
  size_t bytes = consumer_bytes_;
  for (const Intervals& own : intervals_) bytes += own.row_count * sizeof(Row) + own.size() * allocation_overhead;
  return bytes;
}

}  // namespace weir
