#include "runtime/mount/made_channels.hpp"

#include <grp.h>
#include <pwd.h>

#include <mutex>
#include <weir/match.hpp>

namespace weir {
namespace {

constexpr size_t most_remembered_accounts = 8192;

/// Stacks start on threads of their own.
constinit std::mutex accounts_mutex;

std::string value_name(const MadeChannel& made) {
  if (made.per == Per::job) return {made.job.data(), std::min<size_t>(made.job_length, made.job.size())};
  return account_name(made.per == Per::user ? Per::user : Per::group, made.number);
}

}  // namespace

// NOLINTBEGIN(concurrency-mt-unsafe): the mutex guards them.
const std::string& account_name(Per per, uint32_t number) {
  static thread_local std::map<std::pair<Per, uint32_t>, std::string> known;
  if (known.size() > most_remembered_accounts) known.clear();
  std::string& name = known[{per, number}];
  if (!name.empty()) return name;
  const std::lock_guard lock{accounts_mutex};
  if (const passwd* user = per == Per::user ? getpwuid(number) : nullptr) return name = user->pw_name;
  if (const group* team = per == Per::group ? getgrgid(number) : nullptr) return name = team->gr_name;
  return name = std::to_string(number);
}
// NOLINTEND(concurrency-mt-unsafe)

std::vector<std::pair<std::string, ChannelId>> made_channels_of(const StackView& stack, const ChannelIds& named) {
  std::vector<std::pair<std::string, ChannelId>> channels;
  if (stack.made_channels().empty()) return channels;
  std::map<ChannelId, std::string_view> names;
  for (const auto& [name, channel] : named) names[channel] = name;
  for (uint32_t index = 0; const MadeChannel& made : stack.made_channels()) {
    const ChannelId channel{first_made_channel + index++};
    if (made.is_named == 0) continue;
    if (const auto parent = names.find(ChannelId{made.parent}); parent != names.end()) {
      channels.emplace_back(std::string{parent->second} + '/' + value_name(made), channel);
    }
  }
  return channels;
}

ChannelIds channels_to_activate(const StackView& stack, const Plan& plan) {
  ChannelIds channels = plan.channels;
  for (auto& made : made_channels_of(stack, plan.channels)) channels.insert(std::move(made));
  for (const auto& [name, origin] : plan.made_with_options) {
    if (channels.contains(name)) continue;
    const std::string value = name.substr(origin.parent.size() + 1);
    const std::optional<uint32_t> number = origin.per == Per::job ? 0 : find_account(origin.per, value);
    if (!number) continue;
    const ChannelId parent = plan.channels.at(origin.parent);
    const ChannelId made = stack.channel_for(parent, origin.per, {.user = *number, .group = *number, .job = value});
    if (made == parent) continue;
    // The channel may be listed under another name already, as when the plan gives a user by number.
    std::erase_if(channels, [&](const auto& other) { return other.second == made; });
    channels.emplace(name, made);
  }
  return channels;
}

}  // namespace weir
