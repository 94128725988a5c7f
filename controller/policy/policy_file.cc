#include "controller/policy/policy_file.hpp"

#include <weir/quantity.hpp>

#include "base/messages.hpp"
#include "base/names.hpp"
#include "controller/policy/admission.hpp"
#include "controller/policy/matches.hpp"

namespace weir::controller {
namespace {

constexpr size_t deepest_nesting = 8;
constexpr const char* channel_of_jobs = "jobs";

struct PolicyFile {
  Located<uint32_t> version{1};
  Located<Duration> interval{100ms};
  std::optional<Located<Duration>> time_to_live;
  Located<std::vector<Share>> shares;
  std::vector<Policy> policies;

  static constexpr auto fields =
      std::tuple{field("version", &PolicyFile::version, "The format's version"),
                 field("interval", &PolicyFile::interval, "The time between two rounds of control"),
                 field("lease", &PolicyFile::time_to_live,
                       "How long a stack keeps the controller's rates without hearing from it"),
                 required_field("shares", &PolicyFile::shares, "The resources"),
                 field("policies", &PolicyFile::policies, "The first match wins")};
};

/// Finds shares or policies by name.
class Names {
 public:
  explicit Names(const char* kind) : kind_{kind} {}

  Result<> add(const Located<std::string>& name) {
    if (!numbers_.emplace(name.value, all_.size()).second) {
      return bad_input(name.where, "there is already a {} named {}", kind_, in_quotes(name.value));
    }
    all_.push_back(name.value);
    return {};
  }

  [[nodiscard]] Result<size_t> find(const Located<std::string>& name) const {
    const auto found = numbers_.find(name.value);
    if (found != numbers_.end()) return found->second;
    return bad_input(name.where, "no {} is named {}{}", kind_, in_quotes(name.value), suggestion(name.value, all_));
  }

 private:
  std::string kind_;
  std::map<std::string, size_t> numbers_;
  std::vector<std::string> all_;
};

Result<> check_timing(PolicyFile& file) {
  if (file.version.value != 1) return bad_input(file.version.where, "this Weir reads version 1 of the policy file");
  if (file.interval.value < 5ms || file.interval.value > 1s) {
    return bad_input(file.interval.where, "the interval runs from 5ms to 1s");
  }
  if (!file.time_to_live) file.time_to_live = {std::max<Duration>(1s, 4 * file.interval.value)};
  if (file.time_to_live->value < 4 * file.interval.value || file.time_to_live->value > 1h) {
    return bad_input(file.time_to_live->where, "lease: it runs from four intervals to 1h");
  }
  return {};
}

template <class T>
Result<> check_algorithm_option(const Share& share, Algorithm owner, const char* key, std::optional<Located<T>>& option,
                                T usual) {
  if (share.algorithm == owner && !option) option = {usual};
  if (share.algorithm == owner || !option) return {};
  return bad_input(option->where, "{} needs `algorithm: {}`", in_quotes(key), Codec<Algorithm>::write(owner).text);
}

Result<> check_share(Share& share) {
  const Result<MountName> mount = parse_mount_name(share.stack.value);
  if (!mount) return bad_input(share.stack.where, mount.error().message);
  share.stack.value = mount->text();
  share.capacity = share.written_capacity.amounts.values_or(unbounded);
  if (share.written_capacity.calibrates && mount->kind != Kind::file && !share.calibrate_in) {
    return bad_input(share.written_capacity.where,
                     "only an fs:: stack has a directory to calibrate; add `calibrate_in`");
  }
  if (share.written_capacity.is_auto && share.algorithm != Algorithm::max_min) {
    return bad_input(share.written_capacity.where,
                     "`capacity: auto` needs `algorithm: max_min`; give a figure, or `calibrate`");
  }
  const bool lacks_capacity = !share.written_capacity.calibrates && share.capacity[all_bytes] == unbounded;
  if (share.algorithm != Algorithm::max_min && lacks_capacity) {
    return bad_input(share.name.where, "{} needs a `capacity` in bytes", Codec<Algorithm>::write(share.algorithm).text);
  }
  if (share.cost) {
    if (const Result<> valid = share.cost->check(); !valid) return bad_input(share.name.where, valid.error().message);
  }
  if (share.algorithm == Algorithm::tail_latency && !share.floor) share.floor = {ByteRate{10 << 20}};
  WEIR_TRY(check_algorithm_option<Duration>(share, Algorithm::io_sets, "phase_gap", share.phase_gap, 0s));
  WEIR_TRY(check_algorithm_option<Duration>(share, Algorithm::io_sets, "longest_phase", share.longest_phase, 5min));
  if (share.floor && share.floor->value.per_second > share.capacity[all_bytes]) {
    return bad_input(share.floor->where.line != 0 ? share.floor->where : share.name.where,
                     "the floor of {} is more than the capacity", weir::to_text(share.floor->value));
  }
  return {};
}

Result<> check_amounts(Policy& policy) {
  const Located<std::string>& name = policy.name;
  if (name.value == "default" || name.value.find('/') != std::string::npos) {
    return bad_input(name.where, "a policy's name has no slash, and is not \"default\"");
  }
  for (const AmountsOption* amounts_option : {&policy.written_min, &policy.written_limit, &policy.written_limit_each}) {
    if (amounts_option->calibrates || amounts_option->is_auto) {
      return bad_input(amounts_option->where, "only a share's capacity can be `{}`",
                       Codec<AmountsOption>::write(*amounts_option).text);
    }
  }
  if (policy.latency && (policy.latency->value < latency_range.first || policy.latency->value > latency_range.second)) {
    return bad_input(policy.latency->where, "a latency runs from {} to {}", weir::to_text(latency_range.first),
                     weir::to_text(latency_range.second));
  }
  if (!(policy.weight.value >= 0.001 && policy.weight.value <= 1000)) {
    return bad_input(policy.weight.where, "a weight runs from 0.001 to 1000");
  }
  if (policy.period && policy.period->value <= 0s) return bad_input(policy.period->where, "a period is more than 0");
  policy.min = policy.written_min.amounts.values_or(0);
  policy.limit = policy.written_limit.amounts.values_or(unbounded);
  policy.limit_each = policy.written_limit_each.amounts.values_or(unbounded);
  if (!policy.per && policy.limit_each != no_limits) {
    return bad_input(policy.written_limit_each.where, "`limit_each` needs `per`");
  }
  return {};
}

/// Decides a policy's shares. Its parent is placed first, so that the child can inherit the parent's shares.
Result<> place(PolicyFile& file, size_t number, const Names& shares, size_t depth = 0) {
  Policy& policy = file.policies[number];
  if (depth == deepest_nesting) {
    return bad_input(policy.name.where, "policies nest in a circle, or deeper than {}", deepest_nesting);
  }
  if (policy.parent) WEIR_TRY(place(file, *policy.parent, shares, depth + 1));
  if (!policy.shares.empty()) return {};
  for (const Located<std::string>& name : policy.share_names) {
    const size_t share = WEIR_TRY(shares.find(name));
    if (policy.parent && !file.policies[*policy.parent].is_in(share)) {
      return bad_input(name.where, "its parent has no part of the share {}", in_quotes(name.value));
    }
    if (!policy.is_in(share)) policy.shares.push_back(share);
  }
  if (policy.shares.empty()) {
    if (!policy.parent && file.shares.value.size() > 1) {
      return bad_input(policy.name.where, "{} must name its `share`, as there are several",
                       in_quotes(policy.name.value));
    }
    policy.shares = policy.parent ? file.policies[*policy.parent].shares : std::vector<size_t>{0};
  }
  std::ranges::sort(policy.shares);
  policy.share_names.clear();
  for (const size_t share : policy.shares) policy.share_names.push_back(file.shares.value[share].name);
  return {};
}

Result<> link_policies(PolicyFile& file, const Names& shares) {
  Names names{"policy"};
  for (Policy& policy : file.policies) {
    WEIR_TRY(names.add(policy.name));
    WEIR_TRY(check_amounts(policy));
  }
  for (size_t number = 0; number < file.policies.size(); ++number) {
    Policy& policy = file.policies[number];
    if (!policy.parent_name) continue;
    policy.parent = WEIR_TRY(names.find(*policy.parent_name));
    file.policies[*policy.parent].children.push_back(number);
  }
  for (size_t number = 0; number < file.policies.size(); ++number) WEIR_TRY(place(file, number, shares));
  return {};
}

Result<> check_latencies(const PolicyFile& file) {
  for (size_t number = 0; const Share& share : file.shares.value) {
    const auto policy =
        std::ranges::find_if(file.policies, [&](const Policy& each) { return each.latency && each.is_in(number); });
    ++number;
    const bool has_latency = policy != file.policies.end();
    if (has_latency && share.algorithm != Algorithm::max_min) {
      return bad_input(policy->latency->where, "a latency needs `algorithm: max_min`, which {} does not have",
                       in_quotes(share.name.value));
    }
    if (share.floor && !has_latency && share.algorithm != Algorithm::tail_latency) {
      return bad_input(share.floor->where, "\"floor\" needs `algorithm: tail_latency`, or a policy with a `latency`");
    }
    if (share.floor && has_latency && (share.floor->value.is_paused() || share.floor->value.is_unlimited())) {
      return bad_input(share.floor->where, "the floor must be a figure");
    }
  }
  return {};
}

/// IO-Sets needs a channel for each job, so this adds a `per: job` policy for the jobs that no other policy matches.
void add_policy_for_jobs(PolicyFile& file) {
  if (std::ranges::any_of(file.policies, [](const Policy& policy) { return policy.name.value == channel_of_jobs; }))
    return;
  Policy policy;
  policy.name.value = channel_of_jobs;
  policy.match = Value::map({{"job", "*"}});
  policy.per = Per::job;
  for (const Share& share : file.shares.value) {
    if (share.algorithm == Algorithm::io_sets) policy.share_names.push_back(share.name);
  }
  if (!policy.share_names.empty()) file.policies.push_back(std::move(policy));
}

}  // namespace

bool is_policy_file(const Value& document) {
  return document.find("shares") != nullptr || document.find("policies") != nullptr;
}

OptionInfo describe_policy_file() { return Codec<PolicyFile>::describe(); }

Result<Policies> read_policies(const Value& document) {
  Warnings warnings;
  auto file = WEIR_TRY(Codec<PolicyFile>::read(document, warnings));
  WEIR_TRY(check_timing(file));
  if (file.shares.value.empty()) return bad_input(file.shares.where, "a policy file needs at least one share");
  Names shares{"share"};
  Names stacks{"share on a stack"};
  for (Share& share : file.shares.value) {
    WEIR_TRY(check_share(share));
    WEIR_TRY(shares.add(share.name));
    WEIR_TRY(stacks.add(share.stack));
  }
  add_policy_for_jobs(file);
  WEIR_TRY(link_policies(file, shares));
  WEIR_TRY(check_latencies(file));
  WEIR_TRY(check_matches(file.policies, warnings));
  std::vector<size_t> order = order_of_rules(file.policies);
  warn_of_unreachable(file.policies, order, warnings);

  Value normal = Codec<PolicyFile>::write(file);
  Policies policies{file.interval.value,      file.time_to_live->value, std::move(file.shares.value),
                    std::move(file.policies), std::move(order),         std::move(warnings),
                    std::move(normal)};
  for (size_t number = 0; number < policies.policies.size(); ++number) {
    if (!policies.policies[number].parent) WEIR_TRY(derive_minimums(policies, number));
  }
  WEIR_TRY(check_admission(policies));
  warn_of_unused_settings(policies);
  return policies;
}

}  // namespace weir::controller
