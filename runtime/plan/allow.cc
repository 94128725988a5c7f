#include "runtime/plan/allow.hpp"

#include <unistd.h>

#include <weir/match.hpp>

#include "base/messages.hpp"

namespace weir {
namespace {

using Names = std::vector<Located<std::string>>;

std::vector<uint32_t> resolve(Names& names, Per kind, Warnings& warnings) {
  std::ranges::stable_sort(names, {}, &Located<std::string>::value);
  const auto is_same = [](const auto& one, const auto& other) { return one.value == other.value; };
  names.erase(std::unique(names.begin(), names.end(), is_same), names.end());
  std::vector<uint32_t> numbers;
  for (const auto& [name, where] : names) {
    if (const auto found = find_account(kind, name)) {
      numbers.push_back(*found);
    } else {
      warnings.push_back(
          {fmt::format("this machine has no {} {}, so it allows nobody", Codec<Per>::write(kind).text, in_quotes(name)),
           Fault::bad_input, where});
    }
  }
  return numbers;
}

bool has_wildcard(const Names& names) { return std::ranges::count(names, "*", &Located<std::string>::value) > 0; }

}  // namespace

bool may_use(const Peer& peer, const Allowed& allowed) {
  const auto is_allowed_group = [&](uint32_t group) { return std::ranges::count(allowed.groups, group) > 0; };
  return peer.user == 0 || peer.is_admin || peer.user == ::geteuid() || allowed.everyone ||
         std::ranges::count(allowed.users, peer.user) > 0 || is_allowed_group(peer.group) ||
         std::ranges::any_of(peer.other_groups, is_allowed_group);
}

Allowed resolve_allowed(AllowOptions& options, Warnings& warnings) {
  if (has_wildcard(options.user) || has_wildcard(options.group)) {
    options = {.user = {{"*"}}, .group = {}};
    return {.everyone = true, .users = {}, .groups = {}};
  }
  return {.users = resolve(options.user, Per::user, warnings), .groups = resolve(options.group, Per::group, warnings)};
}

}  // namespace weir
