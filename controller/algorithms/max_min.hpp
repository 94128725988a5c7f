// Hierarchical max-min fairness with minimums, limits and weights. A pure function.
#pragma once

#include <limits>
#include <vector>

namespace weir::controller {

inline constexpr double unbounded = std::numeric_limits<double>::infinity();

/// A tenant, or one of its flows. A claim with parts takes `demand` and `held` from them.
struct Claim {
  double min = 0;
  double limit = unbounded;
  double weight = 1;
  double demand = 0;
  /// What the claim was promised earlier and may still be using. It is given no less.
  double held = 0;
  std::vector<Claim> parts{};

  // Results.
  /// The part of `given` that meets demand. The rest is room to grow, which nobody else wanted.
  double needed = 0;
  double given = 0;
  /// The most that the claim and its parts could be given.
  double room = 0;
};

/// Divides `root.limit`, level by level: first what is held, then minimums as far as they are demanded, then the rest
/// of the demands by weight, and last whatever is left, again by weight.
void allocate(Claim& root);

}  // namespace weir::controller
