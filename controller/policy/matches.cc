#include "controller/policy/matches.hpp"

#include <weir/match.hpp>

#include "base/messages.hpp"
#include "base/names.hpp"

namespace weir::controller {
namespace {

void warn_of_claimable_guarantee(const Policy& policy, Warnings& warnings) {
  const bool is_guarantee = policy.written_min.where.line != 0 || policy.priority == Priority::high;
  const auto has = [&](const char* key) { return policy.match.find(key) != nullptr; };
  if (!is_guarantee || has("user") || has("group")) return;
  for (const char* key : {"job", "account", "context", "thread", "program"}) {
    if (!has(key)) continue;
    warnings.push_back(
        {.message = fmt::format(
             "the guarantee of {} rests on `{}` alone, which any program can claim; add `user` or `group` to its match",
             in_quotes(policy.name.value), key),
         .where = policy.name.where});
    return;
  }
}

void append_rules(const std::vector<Policy>& policies, size_t number, std::vector<bool>& is_placed,
                  std::vector<size_t>& order) {
  if (is_placed[number]) return;
  is_placed[number] = true;
  for (const size_t child : policies[number].children) append_rules(policies, child, is_placed, order);
  if (policies[number].has_rule()) order.push_back(number);
}

bool takes_all_of(const Policy& earlier, const Policy& later) {
  const auto is_met = [&](const Value& condition) {
    const auto allows = [&](const std::string& text) {
      return std::ranges::count(condition.items, text, &Value::text) > 0;
    };
    const Value* own = later.match.find(condition.key);
    // Every request has a user and a group.
    if (allows("*") && (own != nullptr || condition.key == "user" || condition.key == "group")) return true;
    return own != nullptr && std::ranges::all_of(own->items, allows, &Value::text);
  };
  return std::ranges::all_of(earlier.match.items, is_met) &&
         std::ranges::all_of(later.shares, [&](size_t share) { return earlier.is_in(share); });
}

}  // namespace

Result<> check_matches(std::vector<Policy>& policies, Warnings& warnings) {
  Warnings of_matches;
  std::vector<Match> matches;
  for (const Policy& policy : policies) matches.push_back(WEIR_TRY(Codec<Match>::read(policy.match, of_matches)));
  for (size_t index = 0; Policy & policy : policies) {
    const Match& match = matches[index++];
    WEIR_TRY(check_match(match, of_matches));
    // A stack has the channel `default`, and one for each earlier policy.
    WEIR_TRY(check_new_channel(policy.name.value, policy.name.where, index));
    if (!policy.match.items.empty()) policy.match = Codec<Match>::write(match);
  }
  sort_and_shorten(of_matches);
  warnings.insert(warnings.end(), of_matches.begin(), of_matches.end());
  for (const Policy& policy : policies) warn_of_claimable_guarantee(policy, warnings);
  return {};
}

std::vector<size_t> order_of_rules(const std::vector<Policy>& policies) {
  std::vector<size_t> order;
  std::vector<bool> is_placed(policies.size());
  for (size_t number = 0; number < policies.size(); ++number) {
    // A parent that only groups has no rule, so its children keep their places in the file's order.
    if (policies[number].has_rule()) append_rules(policies, number, is_placed, order);
  }
  return order;
}

void warn_of_unreachable(const std::vector<Policy>& policies, std::span<const size_t> order, Warnings& warnings) {
  // Comparing with only so many earlier rules keeps the time linear.
  constexpr size_t most_compared = 256;
  for (size_t place = 0; place < order.size(); ++place) {
    const Policy& later = policies[order[place]];
    for (const size_t number : order.first(std::min(place, most_compared))) {
      if (later.name.where.line == 0 || !takes_all_of(policies[number], later)) continue;
      warnings.push_back({.message = fmt::format("no request reaches {}, since {} comes first and matches them all",
                                                 in_quotes(later.name.value), in_quotes(policies[number].name.value)),
                          .where = later.name.where});
      break;
    }
  }
}

}  // namespace weir::controller
