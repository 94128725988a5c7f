#include "tools/weir/backoff/probe.hpp"

#include <condition_variable>
#include <mutex>

#include "base/threads.hpp"
#include "controller/policy/amounts.hpp"

namespace weir::cli {
namespace {

using controller::in_seconds;

/// The probe keeps a device that serves one call at a time busy for under 1% of the time. A server's latency is mostly
/// the way there and back, in which the server is free for others.
constexpr int local_spacing = 110;
constexpr int remote_spacing = 10;
constexpr Duration shortest_gap = 20ms;
constexpr Duration longest_gap = 2s;
/// The first of these batches is made without a pause.
constexpr size_t batch_calls = 5;
/// If nobody has taken the results for this long, the process was stopped, and the call in flight says nothing.
constexpr Duration longest_absence = 1s;

}  // namespace

struct Probe::Shared {
  void run(const UsedFile& first, bool is_chosen);
  void record(const ProbeFiles::Times& times, int spacing);

  std::mutex mutex;
  std::condition_variable changed;
  bool is_stopped = false;
  std::optional<std::vector<UsedFile>> offered;
  double offered_rate = 0;

  Results results;
  Duration gap = shortest_gap;
  std::vector<ProbeFiles::Times> batch;
  Duration least_total = Duration::max();
  /// Of the call in flight: when it began, and for how many late calls it has counted.
  std::optional<Instant> began_at;
  double counted = 0;
  bool is_void = false;
  Instant taken_at = std::chrono::steady_clock::now();
};

void Probe::Shared::run(const UsedFile& first, bool is_chosen) {
  const int spacing = first.mount.place() == Mount::Place::remote ? remote_spacing : local_spacing;
  ProbeFiles files{first, is_chosen};
  // At even intervals, the calls could keep missing a load that is as regular.
  std::minstd_rand random{std::random_device{}()};
  std::uniform_real_distribution jitter{0.5, 1.5};
  for (std::unique_lock lock{mutex}; !is_stopped;) {
    const auto candidates = std::exchange(offered, {});
    const double rate = offered_rate;
    began_at = std::chrono::steady_clock::now();
    lock.unlock();
    if (candidates) files.consider(*candidates, rate);
    const ProbeFiles::Times times = files.call();
    lock.lock();
    record(times, spacing);
    changed.notify_all();
    if (results.idle_seconds > 0 || times.calls == ProbeFiles::Calls::none)
      changed.wait_for(lock, gap * jitter(random), [&] { return is_stopped; });
  }
}

void Probe::Shared::record(const ProbeFiles::Times& times, int spacing) {
  began_at.reset();
  const bool has_counted = std::exchange(counted, 0) > 0;
  results.calls = times.calls;
  const bool was_stopped =
      std::chrono::steady_clock::now() - taken_at > longest_absence && times.total > longest_absence;
  if (std::exchange(is_void, false) || was_stopped || times.calls == ProbeFiles::Calls::none) return;
  if (!has_counted) results.prompt.add(in_seconds(times.slowest));
  for (Duration left = times.slowest; left > gap || left == times.slowest; left -= gap)
    results.ended.add(in_seconds(left));

  batch.push_back(times);
  if (batch.size() < batch_calls) return;
  std::ranges::sort(batch, {}, &ProbeFiles::Times::total);
  const ProbeFiles::Times& median = batch[batch_calls / 2];
  const bool is_first = results.idle_seconds == 0;
  if (is_first || in_seconds(median.slowest) < results.idle_seconds) results.idle_seconds = in_seconds(median.slowest);
  // Calls without a pause find the device awake, and so understate what the later ones cost.
  if (!is_first) least_total = std::min(least_total, median.total);
  gap = std::clamp(std::min(least_total, median.total) * spacing, shortest_gap, longest_gap);
  batch.clear();
}

Probe::Probe(const UsedFile& first, bool is_chosen) : shared_{std::make_shared<Shared>()} {
  start_thread("weir-probe", [shared = shared_, first, is_chosen] { shared->run(first, is_chosen); }).detach();
}

Probe::~Probe() {
  const std::scoped_lock lock{shared_->mutex};
  shared_->is_stopped = true;
  shared_->changed.notify_all();
}

void Probe::offer(std::vector<UsedFile> files, double rate) {
  const std::scoped_lock lock{shared_->mutex};
  shared_->offered = std::move(files);
  shared_->offered_rate = rate;
}

void Probe::await_first_calls(Duration timeout) {
  std::unique_lock lock{shared_->mutex};
  const Results& results = shared_->results;
  shared_->changed.wait_for(lock, timeout,
                            [&] { return results.idle_seconds > 0 || results.calls == ProbeFiles::Calls::none; });
}

Probe::Results Probe::take(Duration target) {
  Shared& shared = *shared_;
  const std::scoped_lock lock{shared.mutex};
  const Instant now = std::chrono::steady_clock::now();
  if (now - std::exchange(shared.taken_at, now) > longest_absence && shared.began_at) shared.is_void = true;
  // A read and a sync are made in turn, so only twice the target shows that one of them is late.
  const Duration age = shared.began_at && !shared.is_void ? now - *shared.began_at : Duration{};
  const Duration overdue = age - target * (shared.results.calls == ProbeFiles::Calls::reads_and_syncs ? 2 : 1);
  if (overdue > 0s && shared.results.calls) {
    const double late_calls = 1 + in_seconds(overdue) / in_seconds(shared.gap);
    shared.results.prompt.add(in_seconds(age), late_calls - std::exchange(shared.counted, late_calls));
  }
  Results results = shared.results;
  shared.results.prompt = shared.results.ended = {};
  return results;
}

}  // namespace weir::cli
