#include "controller/policy/admission.hpp"

#include "base/messages.hpp"
#include "controller/algorithms/tail_latency.hpp"

namespace weir::controller {
namespace {

/// Adds up minimums, and remembers their policies for the error message.
class Sum {
 public:
  explicit Sum(Meter meter) : meter_{meter} {}

  void add(const Policy& policy) {
    constexpr size_t most_names = 20;
    if (policy.min[meter_] == 0) return;
    total_ += policy.min[meter_];
    where_ = policy.written_min.where.line != 0 ? policy.written_min.where : policy.name.where;
    if (++count_ <= most_names) {
      names_ += fmt::format("{}{} {}", count_ > 1 ? ", " : "", in_quotes(policy.name.value),
                            to_text(meter_, policy.min[meter_]));
    } else if (count_ == most_names + 1) {
      names_ += ", and others";
    }
  }

  [[nodiscard]] double total() const { return total_; }
  [[nodiscard]] Position where() const { return where_; }

  [[nodiscard]] Result<> check_within(double most, const std::string& what) const {
    // Fractions of calls do not add up exactly.
    if (total_ <= most * (1 + 1e-12)) return {};
    const std::string kind = meter_ == all_bytes ? "" : fmt::format(" for `{}`", meter_names[meter_]);
    return bad_input(where_, "the minimums{} add up to {}, more than {}, {}: {}", kind, to_text(meter_, total_), what,
                     to_text(meter_, most), names_);
  }

 private:
  Meter meter_;
  double total_ = 0;
  size_t count_ = 0;
  Position where_;
  std::string names_;
};

}  // namespace

Result<> derive_minimums(Policies& policies, size_t root) {
  Policy& policy = policies.policies[root];
  for (const size_t child : policy.children) WEIR_TRY(derive_minimums(policies, child));
  for (const Meter meter : all_meters) {
    if (policy.min[meter] > policy.limit[meter] || policy.min[meter] == unbounded) {
      return bad_input(policy.written_min.where, "the minimum of {} must be a figure, and no more than its limit",
                       in_quotes(policy.name.value));
    }
    Sum sum{meter};
    for (const size_t child : policy.children) sum.add(policies.policies[child]);
    WEIR_TRY(sum.check_within(policy.limit[meter], fmt::format("the limit of {}", in_quotes(policy.name.value))));
    if (policy.min[meter] == 0) policy.min[meter] = sum.total();
    WEIR_TRY(sum.check_within(policy.min[meter], fmt::format("the minimum of {}", in_quotes(policy.name.value))));
  }
  return {};
}

void warn_of_unused_settings(Policies& policies) {
  const auto warn = [&](Position where, std::string message) {
    policies.warnings.push_back({.message = std::move(message), .where = where});
  };
  const bool has_latency =
      std::ranges::any_of(policies.policies, [](const Policy& policy) { return policy.latency.has_value(); });
  const std::vector<std::string> governed{background_channels.begin(), background_channels.end()};
  for (const Policy& policy : policies.policies) {
    const Share& share = policies.shares[policy.shares.front()];
    if (policy.parent) continue;
    if (policy.weight.value != 1 && share.capacity == no_limits && !share.is_measured() && !has_latency) {
      warn(policy.weight.where,
           fmt::format("a weight does nothing, since {} has no capacity", in_quotes(share.name.value)));
    }
    const std::string* meant = closest_word(policy.name.value, governed);
    if (share.algorithm == Algorithm::tail_latency && meant != nullptr && *meant != policy.name.value) {
      warn(policy.name.where, fmt::format("tail_latency takes {} for foreground; did you mean {}?",
                                          in_quotes(policy.name.value), in_quotes(*meant)));
    }
  }
}

Result<> check_admission(const Policies& policies) {
  for (size_t number = 0; const Share& share : policies.shares) {
    const std::string name = in_quotes(share.name.value);
    for (const Meter meter : all_meters) {
      Sum sum{meter};
      for (const Policy& policy : policies.policies) {
        if (!policy.parent && policy.is_in(number)) sum.add(policy);
      }
      if (sum.total() == 0) continue;
      if (share.algorithm != Algorithm::max_min) {
        return bad_input(sum.where(), "a minimum needs `algorithm: max_min`, which {} does not have", name);
      }
      if (share.capacity[meter] == unbounded && !(share.is_measured() && meter == all_bytes)) {
        return bad_input(sum.where(),
                         "a minimum needs a capacity to come out of; give the share {} `capacity: {{{}: ...}}`", name,
                         meter_names[meter]);
      }
      WEIR_TRY(sum.check_within(share.capacity[meter], fmt::format("the capacity of {}", name)));
    }
    ++number;
  }
  return {};
}

}  // namespace weir::controller
