#include "controller/algorithms/max_min.hpp"

#include <algorithm>
#include <cmath>

namespace weir::controller {
namespace {

void add_up(Claim& claim) {
  claim.room = claim.limit;
  if (!claim.parts.empty()) {
    claim.demand = claim.held = claim.room = 0;
    for (Claim& part : claim.parts) {
      add_up(part);
      claim.demand += part.demand;
      claim.held += part.held;
      claim.room += part.room;
    }
  }
  claim.room = std::max(claim.held, std::min(claim.room, claim.limit));
  claim.demand = std::clamp(claim.demand, claim.held, claim.room);
}

/// Raises each part's `given` towards its `ceiling`, in proportion to the weights. Returns what is left.
double fill_by_weight(double amount, std::vector<Claim>& parts, double Claim::*ceiling) {
  struct Shortfall {
    double level;  ///< The amount per unit of weight at which the claim reaches its ceiling.
    Claim* claim;
    double weight_from_here;
  };
  std::vector<Shortfall> shortfalls;
  for (Claim& part : parts) {
    if (part.*ceiling > part.given) shortfalls.push_back({(part.*ceiling - part.given) / part.weight, &part, 0});
  }
  std::ranges::sort(shortfalls, {}, &Shortfall::level);
  // Sums from the end: subtracting weights of very different sizes from one total would leave only rounding error.
  double weight = 0;
  for (size_t index = shortfalls.size(); index-- > 0;)
    shortfalls[index].weight_from_here = weight += shortfalls[index].claim->weight;
  for (const auto& [level, claim, weight_from_here] : shortfalls) {
    const double more = std::min(claim->*ceiling - claim->given, amount * (claim->weight / weight_from_here));
    claim->given += more;
    amount = std::max(0.0, amount - more);
  }
  return amount;
}

/// Returns what is left. Minimums that do not all fit fall short by the same fraction.
double meet_minimums(double amount, std::vector<Claim>& parts) {
  const auto unmet_minimum = [](const Claim& part) {
    return std::max(0.0, std::min(part.min, part.demand) - part.held);
  };
  double total = 0;
  for (const Claim& part : parts) {
    amount -= part.held;
    total += unmet_minimum(part);
  }
  amount = std::max(0.0, amount);
  const double fraction = total > amount ? amount / total : 1;
  for (Claim& part : parts) part.given = part.held + unmet_minimum(part) * fraction;
  return std::max(0.0, amount - total);
}

void distribute(Claim& claim) {
  claim.needed = std::min(claim.given, claim.demand);
  if (std::isinf(claim.given)) {
    for (Claim& part : claim.parts) part.given = part.room;
  } else {
    fill_by_weight(fill_by_weight(meet_minimums(claim.given, claim.parts), claim.parts, &Claim::demand), claim.parts,
                   &Claim::room);
  }
  for (Claim& part : claim.parts) distribute(part);
}

}  // namespace

void allocate(Claim& root) {
  add_up(root);
  root.given = root.room;
  distribute(root);
}

}  // namespace weir::controller
