// The model of the IO-Sets paper, event by event: a device that jobs share as a fluid, with no delay in control.
#pragma once

#include "controller/sim/workload.hpp"

namespace weir::controller {

/// Every policy is an answer to two questions: which jobs exclude each other, and which get more.
struct SetPolicy {
  enum class Sets : uint8_t { one_for_all, by_period, one_each };

  const char* name;
  Sets sets;
  bool has_priorities;
};

inline constexpr std::array set_policies{
    SetPolicy{"set-10", SetPolicy::Sets::by_period, true},
    SetPolicy{"fair-share", SetPolicy::Sets::one_each, false},
    SetPolicy{"exclusive-fcfs", SetPolicy::Sets::one_for_all, false},
    SetPolicy{"set-fairshare", SetPolicy::Sets::by_period, false},
    SetPolicy{"share-priority", SetPolicy::Sets::one_each, true},
};

/// Of jobs that ask at the same instant, the one that is listed first goes first.
Metrics simulate(const Workload& workload, std::span<const PeriodicJob> jobs, const SetPolicy& policy);

}  // namespace weir::controller
