// Samples a daemon's stacks into its History: each second while a stack has traffic, and not at all while it has none.
#pragma once

#include <list>

#include "runtime/mount/live_stack.hpp"
#include "runtime/mount/traffic_waiter.hpp"
#include "runtime/mount/usage_meter.hpp"

namespace weir {

class Sampler {
 public:
  /// `wake_event` is signalled when `poll` has something to do before it is due.
  Sampler(QueueTable& queues, const Descriptor& wake_event, Instant now);

  /// What the stack has counted so far is not recorded.
  void add(LiveStack& stack, Instant now);
  /// Before the stack is destroyed.
  void remove(StackId id, Instant now);
  /// From now on every stack gathers latencies, whether or not somebody watches.
  void keep_histograms();

  [[nodiscard]] Instant due() const { return due_; }
  void poll(Instant now);

  /// Samples every stack first.
  const History& history(Instant now);
  /// The history's clock at the machine's time `now`. It also runs while the machine is suspended.
  static Instant history_time(Instant now);

 private:
  struct Sampled {
    LiveStack& stack;
    std::shared_ptr<RecordedStack> record;
    UsageMeter meter{record};
    /// In the history's time: what the next sample finds has happened since.
    Instant since{};
    /// Empty while the stack is awake.
    std::list<TrafficWaiter> waiters{};
  };

  bool sample(Sampled& each, Instant now);
  void fall_asleep(Sampled& each, Instant now);
  void notice_wake(Sampled& each, Instant now);
  void keep_awake(Sampled& each, Instant now);

  QueueTable& queues_;
  const Descriptor& wake_event_;
  History history_;
  std::map<StackId, Sampled> stacks_;
  Instant due_ = Instant::max();
  bool keeps_histograms_ = false;
};

}  // namespace weir
