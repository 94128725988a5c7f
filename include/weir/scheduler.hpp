// The shared core of schedulers that order requests by priority and weight, such as `priority` and `wfq`.
#pragma once

#include <map>
#include <memory_resource>
#include <unordered_map>
#include <weir/executor.hpp>
#include <weir/options.hpp>

namespace weir {

enum class Priority : uint8_t { high, normal, low };
constexpr std::array<const char*, 3> option_names(Priority /*unused*/) { return {"high", "normal", "low"}; }

/// Allows `depth` outstanding requests. Among waiting requests the highest priority goes first, and within a priority
/// the least charged channel (start-time fair queueing). With no charges, that is the order of arrival.
class Scheduler {
 public:
  struct Settings {
    uint32_t depth = 1;
    /// A priority that has not been served for this long goes next.
    Duration max_wait{};
    /// How long a free slot is reserved for the channel that is due next, if its last request followed promptly.
    Duration anticipation{};
  };

  /// The module's Scratch.
  struct Place {
    double tag;
    Priority priority;
  };

  Scheduler() = default;
  Scheduler(const Scheduler&) = delete;

  static Result<> check_depth(const Located<uint32_t>& depth);

  void start(Executor& executor) { executor_ = &executor; }
  void set(const Settings& settings);

  Verdict submit(Request& request, Place& place, Priority priority, double charge);
  void complete(const Request& request);
  void cancel(const Request& request, const Place& place);

 private:
  struct Level {
    std::pmr::multimap<double, Request*> waiting;
    double virtual_time = 0;
    Instant served_at{};
  };

  struct Flow {
    double finish = 0;
    Priority priority = Priority::normal;
    uint32_t present = 0;
    Instant left_at{};
    bool is_prompt = true;
  };

  Level& level_of(Priority priority) { return levels_.at(static_cast<size_t>(priority)); }
  Level* next_level();
  bool is_owed_a_place(const Flow& flow);
  void dispatch();

  Executor* executor_ = nullptr;
  Settings settings_;
  uint32_t outstanding_ = 0;
  size_t waiting_count_ = 0;
  std::pmr::unsynchronized_pool_resource nodes_;
  std::array<Level, 3> levels_{Level{decltype(Level::waiting){&nodes_}}, Level{decltype(Level::waiting){&nodes_}},
                               Level{decltype(Level::waiting){&nodes_}}};
  std::unordered_map<ChannelId, Flow> flows_;
  /// The channel for which a slot is reserved, until `timeout_` fires.
  const Flow* awaited_ = nullptr;
  Timer timeout_;
};

}  // namespace weir
