#include "runtime/mount/sampler.hpp"

#include <system_error>
#include <weir/caller_table.hpp>

namespace weir {

Sampler::Sampler(QueueTable& queues, const Descriptor& wake_event, Instant now)
    : queues_{queues}, wake_event_{wake_event}, history_{history_time(now)} {}

Instant Sampler::history_time(Instant now) {
  const auto read = [](clockid_t clock) {
    timespec time{};
    ::clock_gettime(clock, &time);
    return Duration{time.tv_sec * 1s + time.tv_nsec * 1ns};
  };
  // Rounded, since the two clocks are not read at the same moment.
  return now + std::chrono::round<std::chrono::seconds>(read(CLOCK_BOOTTIME) - read(CLOCK_MONOTONIC));
}

void Sampler::add(LiveStack& stack, Instant now) {
  auto record = std::make_shared<RecordedStack>(RecordedStack{stack.plan().mount.text(), stack.plan().allowed});
  Sampled& each = stacks_.emplace(stack.id(), Sampled{stack, std::move(record)}).first->second;
  each.meter.read(stack.mounted(), now);
  each.since = history_time(now);
  stack.watch().set_continuous(stack.mounted(), keeps_histograms_);
  stack.watch().sample_usage = [this, &each](Instant time) { sample(each, time); };
  fall_asleep(each, now);
}

void Sampler::remove(StackId id, Instant now) {
  const auto place = stacks_.find(id);
  if (place == stacks_.end()) return;
  queues_.settle();
  sample(place->second, now);
  place->second.stack.watch().sample_usage = {};
  stacks_.erase(place);
}

void Sampler::keep_histograms() {
  keeps_histograms_ = true;
  for (auto& [id, each] : stacks_) each.stack.watch().set_continuous(each.stack.mounted(), true);
}

void Sampler::poll(Instant now) {
  const bool is_due = due_ <= now;
  if (is_due) {
    due_ = Instant::max();
    queues_.settle();
  }
  for (auto& [id, each] : stacks_) {
    if (!each.waiters.empty()) {
      notice_wake(each, now);
    } else if (is_due) {
      const bool is_busy = sample(each, now);
      each.meter.free_idle_callers(each.stack.view(), now);
      if (keeps_histograms_) each.stack.watch().collect_latencies(each.stack.mounted(), now);
      if (!is_busy) fall_asleep(each, now);
    }
  }
}

const History& Sampler::history(Instant now) {
  queues_.settle();
  for (auto& [id, each] : stacks_) sample(each, now);
  // Ages the rows even if no stack is mounted.
  history_.add({}, history_time(now), history_time(now));
  return history_;
}

/// False if there has been no traffic.
bool Sampler::sample(Sampled& each, Instant now) {
  notice_wake(each, now);
  each.record->allowed = each.stack.plan().allowed;
  const Consumption consumption = each.meter.read(each.stack.mounted(), now);
  // After the reading, so that what is spent next comes from a lease that the next reading learns of.
  if (!consumption.empty()) each.stack.view().recall_leases();
  const Instant time = history_time(now);
  const Instant since = std::exchange(each.since, time);
  if (consumption.empty()) return false;
  history_.add(consumption, std::min(since, time), time);
  // A program of an earlier release wakes nobody.
  keep_awake(each, now);
  return true;
}

void Sampler::fall_asleep(Sampled& each, Instant now) {
  const StackView& view = each.stack.view();
  std::vector words{&view.header().is_runtime_asleep};
  if (view.callers != nullptr) words.push_back(&view.callers->header().is_runtime_asleep);
  for (std::atomic<uint32_t>* word : words) *word = 1;
  // With no lease left, every call looks at the word. One that looked too early is in the sample.
  view.recall_leases();
  try {
    if (!sample(each, now)) {
      for (std::atomic<uint32_t>* word : words) each.waiters.emplace_back(*word, wake_event_);
      return;
    }
  } catch (const std::system_error&) {
    // With no thread to be had, the stack is sampled as if it were busy.
    keep_awake(each, now);
  }
  for (std::atomic<uint32_t>* word : words) *word = 0;
}

void Sampler::notice_wake(Sampled& each, Instant now) {
  if (std::ranges::none_of(each.waiters, &TrafficWaiter::has_woken)) return;
  each.since = history_time(now);
  keep_awake(each, now);
}

void Sampler::keep_awake(Sampled& each, Instant now) {
  each.waiters.clear();
  // On a whole second, so that all stacks share one wake-up.
  due_ = std::min(due_, Instant{std::chrono::floor<std::chrono::seconds>(now.time_since_epoch()) + 1s});
}

}  // namespace weir
