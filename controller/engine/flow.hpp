// One channel of one node's stack: what it did, what it seems to want, and what it has been promised.
#pragma once

#include "controller/policy/policies.hpp"

namespace weir::controller {

/// A channel's counters, as `collect` gives them.
struct Counters {
  double read_bytes = 0;
  double write_bytes = 0;
  double read_ops = 0;
  double write_ops = 0;
  double sync_ops = 0;
  double meta_ops = 0;
  double wait_seconds = 0;
  /// The part of the bytes that reached a device, if the node was asked.
  std::optional<double> device_fraction{};

  static Counters from(const Value& channel);
};

class Flow {
 public:
  /// Takes in the counters, `seconds` after the last ones. With 0, they are only where the next interval starts.
  void observe(const Counters& counters, double seconds, const Share& share);

  /// Unbounded while the flow is held back, since nobody can tell how much more it would take.
  [[nodiscard]] double demand(Meter meter) const { return is_held_back_[meter] ? unbounded : estimate_[meter]; }
  /// What it used in the last interval, a second.
  [[nodiscard]] const Amounts& used() const { return used_; }
  /// The same over about a second, for people.
  [[nodiscard]] const Amounts& smoothly_used() const { return smoothly_used_; }
  [[nodiscard]] bool is_active() const { return is_active_; }
  [[nodiscard]] bool is_waiting() const { return is_waiting_; }
  [[nodiscard]] bool has_been_active() const { return has_been_active_; }
  /// The bytes since the last call of this.
  double take_bytes() { return std::exchange(untaken_bytes_, 0); }
  /// The rate for its bucket that lets it use `amount`: more, if some of its calls are not charged.
  [[nodiscard]] double bucket_rate(Meter meter, double amount) const {
    return counts_calls(meter) ? amount : amount / charged_fraction_;
  }

  /// What this round gives it.
  Amounts target{};
  /// What the last order gave it.
  Amounts sent{};
  /// The most that its node may now be enforcing: the greatest of the orders since the last one that was confirmed.
  Amounts promised{};
  /// A policy's rule feeds it. Once the policy is gone it is retired: left out of orders, and then forgotten.
  bool is_of_policy = false;
  bool is_retired = false;
  /// The numbers of the last report that listed the channel, and of the last in which it inherited another's counts.
  uint64_t listed_in = 0;
  uint64_t inherited_in = 0;

 private:
  void estimate(bool has_waited);

  std::optional<Counters> last_;
  Amounts used_{};
  Amounts smoothly_used_{};
  Amounts estimate_{};
  std::array<bool, all_meters.size()> is_held_back_{};
  double charged_fraction_ = 1;
  double untaken_bytes_ = 0;
  unsigned quiet_intervals_ = 0;
  bool had_waited_ = false;
  bool is_waiting_ = false;
  bool is_active_ = false;
  bool has_been_active_ = false;
};

}  // namespace weir::controller
