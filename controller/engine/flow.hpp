// One channel of one node's stack: what it did, what it seems to want, and what it has been promised.
#pragma once

#include "controller/algorithms/latencies.hpp"
#include "controller/policy/policies.hpp"

namespace weir::controller {

/// A node names each bucket of latencies by its top. Its middle is about this part of that.
inline constexpr double middle_of_bucket = 0.92;

/// A channel's counters, as `collect` gives them.
struct Counters {
  double read_bytes = 0;
  double write_bytes = 0;
  double read_ops = 0;
  double write_ops = 0;
  double sync_ops = 0;
  double meta_ops = 0;
  double wait_seconds = 0;
  /// For how long a call has hung, while no other has ended.
  double stalled_seconds = 0;
  /// The part of the bytes that reached a device, if the node was asked.
  std::optional<double> device_fraction{};
  /// The calls so far, by the nanoseconds that they took at most. Nothing unless the stack times some channel.
  std::optional<std::map<double, double>> calls_by_latency{};

  static Counters from(const Value& channel);
};

/// Whether a caller spends most of its time in calls that no limit holds, and so would take more if the storage gave
/// it.
constexpr bool waits_on_device(double calls_in_service) { return calls_in_service >= 0.5; }

class Flow {
 public:
  /// What the overlay asks of the channel besides rates.
  struct Marks {
    bool is_timed = false;
    bool writes_back = false;
    /// The burst, as a time at the rate; 0 leaves it to the limiter.
    double burst_seconds = 0;

    friend bool operator==(const Marks&, const Marks&) = default;
  };

  /// Takes in the counters, `seconds` after the last ones. With 0 seconds, they only start the next interval.
  void observe(const Counters& counters, double seconds, const Share& share);

  /// Unbounded while the flow is held back, since nobody can tell how much more it would take.
  [[nodiscard]] double demand(Meter meter) const { return is_held_back_[meter] ? unbounded : estimate_[meter]; }
  /// The rates that the flow used in the last interval.
  [[nodiscard]] const Amounts& used() const { return used_; }
  /// The same rates, averaged over about a second for `weir status`.
  [[nodiscard]] const Amounts& smoothly_used() const { return smoothly_used_; }
  /// Of the last interval's calls, if the flow is timed.
  [[nodiscard]] const Latencies& latencies() const { return latencies_; }
  /// The mean number of its calls that the storage has in hand, averaged likewise. 0 unless the flow is timed, and
  /// spends more time there than it waits for its rates.
  [[nodiscard]] double calls_in_service() const { return calls_in_service_ > calls_waiting_ ? calls_in_service_ : 0; }
  [[nodiscard]] double stalled_seconds() const { return last_ && !is_active_ ? last_->stalled_seconds : 0; }
  [[nodiscard]] bool is_active() const { return is_active_; }
  [[nodiscard]] bool is_waiting() const { return is_waiting_; }
  [[nodiscard]] bool has_been_active() const { return has_been_active_; }
  /// The bytes moved since the last call of take_bytes.
  double take_bytes() { return std::exchange(untaken_bytes_, 0); }
  /// The bucket's rate that lets the flow use `amount`. It is higher if cache hits are not charged.
  [[nodiscard]] double bucket_rate(Meter meter, double amount) const {
    return counts_calls(meter) ? amount : amount / charged_fraction_;
  }

  /// The rates that this round gives the flow.
  Amounts target{};
  /// The rates in the last overlay that was sent.
  Amounts sent{};
  /// The most that the node may now be enforcing: the highest rates sent since the last confirmed overlay.
  Amounts promised{};
  /// What this round asks, and what the last overlay did.
  Marks marks{};
  Marks sent_marks{};
  /// A policy's rule feeds the flow. Once the policy is gone the flow is retired: left out of overlays, then forgotten.
  bool is_of_policy = false;
  bool is_retired = false;
  /// The numbers of the last report that listed the channel, and of the last in which it inherited another's counts.
  uint64_t listed_in = 0;
  uint64_t inherited_in = 0;

 private:
  void estimate(bool has_waited, double decay);

  std::optional<Counters> last_;
  Amounts used_{};
  Amounts smoothly_used_{};
  Amounts estimate_{};
  std::array<bool, all_meters.size()> is_held_back_{};
  Latencies latencies_;
  double calls_in_service_ = 0;
  double calls_waiting_ = 0;
  double charged_fraction_ = 1;
  double untaken_bytes_ = 0;
  unsigned quiet_intervals_ = 0;
  bool had_waited_ = false;
  bool is_waiting_ = false;
  bool is_active_ = false;
  bool has_been_active_ = false;
};

}  // namespace weir::controller
