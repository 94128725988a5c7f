// How long a node waits before it dials its controller again.
#pragma once

#include <algorithm>
#include <cstdint>
#include <weir/units.hpp>

namespace weir::controller {

/// Exponential back-off with jitter, so that the nodes of a controller that has died do not all dial at once.
class Backoff {
 public:
  /// The wait after a failure, or after a link that has `lasted` so long. `random` is any 64 random bits.
  Duration next(Duration lasted, uint64_t random) {
    if (lasted >= steady_link) ceiling_ = first_ceiling;
    const Duration ceiling = ceiling_;
    ceiling_ = std::min(ceiling * 3 / 2, last_ceiling);
    return ceiling - Duration{static_cast<int64_t>(random % static_cast<uint64_t>(ceiling.count() * 3 / 4))};
  }

 private:
  static constexpr Duration first_ceiling = 200ms;
  static constexpr Duration last_ceiling = 5s;
  /// A shorter link counts as a failure: an overloaded controller accepts nodes and then drops them.
  static constexpr Duration steady_link = 3s;

  Duration ceiling_ = first_ceiling;
};

}  // namespace weir::controller
