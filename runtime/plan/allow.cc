#include "runtime/plan/allow.hpp"

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>

#include "base/messages.hpp"

namespace weir {
namespace {

using Names = std::vector<Located<std::string>>;

template <class Entry>
using Lookup = int (*)(const char*, Entry*, char*, size_t, Entry**);

template <class Entry>
std::optional<uint32_t> find_number(const std::string& name, Lookup<Entry> lookup, uint32_t Entry::*number) {
  uint32_t written = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), written);
  if (error == std::errc{} && end == name.data() + name.size()) return written;
  // A group's entry holds all its members.
  constexpr size_t largest_entry = size_t{16} << 20U;
  for (std::vector<char> room(1024); room.size() <= largest_entry; room.resize(room.size() * 4)) {
    Entry entry{};
    Entry* found = nullptr;
    if (lookup(name.c_str(), &entry, room.data(), room.size(), &found) == ERANGE) continue;
    if (found != nullptr) return entry.*number;
    break;
  }
  return std::nullopt;
}

template <class Entry>
std::vector<uint32_t> resolve(Names& names, const std::string& what, Lookup<Entry> lookup, uint32_t Entry::*number,
                              Warnings& warnings) {
  std::stable_sort(names.begin(), names.end(), [](auto& left, auto& right) { return left.value < right.value; });
  names.erase(
      std::unique(names.begin(), names.end(), [](auto& left, auto& right) { return left.value == right.value; }),
      names.end());
  std::vector<uint32_t> numbers;
  for (const auto& [name, where] : names) {
    if (const auto found = find_number(name, lookup, number)) {
      numbers.push_back(*found);
    } else {
      warnings.push_back({fmt::format("this machine has no {} {}, so it allows nobody", what, in_quotes(name)),
                          Fault::bad_input, where});
    }
  }
  return numbers;
}

bool has_wildcard(const Names& names) {
  return std::any_of(names.begin(), names.end(), [](const auto& name) { return name.value == "*"; });
}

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
  return {.users = resolve<passwd>(options.user, "user", getpwnam_r, &passwd::pw_uid, warnings),
          .groups = resolve<group>(options.group, "group", getgrnam_r, &group::gr_gid, warnings)};
}

}  // namespace weir
