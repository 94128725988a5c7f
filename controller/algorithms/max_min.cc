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
double pour(double amount, std::vector<Claim>& parts, double Claim::*ceiling) {
  struct Thirst {
    double level;  ///< The amount for each unit of weight at which it is full.
    Claim* claim;
    double weight_from_here;
  };
  std::vector<Thirst> thirsty;
  for (Claim& part : parts) {
    if (part.*ceiling > part.given) thirsty.push_back({(part.*ceiling - part.given) / part.weight, &part, 0});
  }
  std::ranges::sort(thirsty, {}, &Thirst::level);
  // Added up from the end: taking weights of very different sizes off one total would leave only rounding.
  double weight = 0;
  for (size_t index = thirsty.size(); index-- > 0;)
    thirsty[index].weight_from_here = weight += thirsty[index].claim->weight;
  for (const auto& [level, claim, weight_from_here] : thirsty) {
    const double more = std::min(claim->*ceiling - claim->given, amount * (claim->weight / weight_from_here));
    claim->given += more;
    amount = std::max(0.0, amount - more);
  }
  return amount;
}

/// Returns what is left. Minimums that do not all fit fall short by the same fraction.
double meet_minimums(double amount, std::vector<Claim>& parts) {
  const auto lack = [](const Claim& part) { return std::max(0.0, std::min(part.min, part.demand) - part.held); };
  double total = 0;
  for (const Claim& part : parts) {
    amount -= part.held;
    total += lack(part);
  }
  amount = std::max(0.0, amount);
  const double fraction = total > amount ? amount / total : 1;
  for (Claim& part : parts) part.given = part.held + lack(part) * fraction;
  return std::max(0.0, amount - total);
}

void hand_down(Claim& claim) {
  claim.needed = std::min(claim.given, claim.demand);
  if (std::isinf(claim.given)) {
    for (Claim& part : claim.parts) part.given = part.room;
  } else {
    pour(pour(meet_minimums(claim.given, claim.parts), claim.parts, &Claim::demand), claim.parts, &Claim::room);
  }
  for (Claim& part : claim.parts) hand_down(part);
}

}  // namespace

void allocate(Claim& root) {
  add_up(root);
  root.given = root.room;
  hand_down(root);
}

}  // namespace weir::controller
