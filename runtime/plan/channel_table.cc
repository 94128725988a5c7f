#include "runtime/plan/channel_table.hpp"

#include "base/messages.hpp"

namespace weir {
namespace {

// Each suggestion looks at every channel, so their number has to be bounded.
constexpr size_t most_unfed_named = 10;

}  // namespace

ChannelTable::ChannelTable(const ChannelIds& earlier) : earlier_{earlier} {
  for (const auto& [name, id] : earlier) earlier_ids_.push_back(id);
  std::sort(earlier_ids_.begin(), earlier_ids_.end());
  channels_.emplace("default", Channel{default_channel, ModuleSet{}.set()});
}

std::optional<MadeFrom> ChannelTable::origin_of(const std::string& name) const {
  for (size_t slash = name.find('/'); slash != std::string::npos; slash = name.find('/', slash + 1)) {
    if (const auto parent = parents_.find(name.substr(0, slash)); parent != parents_.end()) {
      return MadeFrom{parent->first, parent->second};
    }
  }
  return std::nullopt;
}

Result<ChannelId> ChannelTable::feed(const Located<std::string>& name, size_t module) {
  Channel* channel = WEIR_TRY(find_or_add(name));
  channel->feeders.set(module);
  return channel->id;
}

Result<ChannelId> ChannelTable::use(const Located<std::string>& name, size_t module) {
  const Channel* channel = WEIR_TRY(find_or_add(name));
  uses_.push_back({name, module});
  return channel->id;
}

std::set<ChannelId> ChannelTable::keep(std::span<const std::string> names) {
  std::set<ChannelId> unfed;
  for (const std::string& name : names) {
    if (!earlier_.contains(name)) continue;
    const Result<Channel*> channel = find_or_add({name});
    if (channel && (*channel)->feeders.none()) unfed.insert((*channel)->id);
  }
  return unfed;
}

void ChannelTable::warn_of_unfed(std::span<const ModuleSet> met, Warnings& warnings) const {
  std::vector<const Use*> unfed;
  for (const Use& use : uses_) {
    if ((channels_.at(use.name.value).feeders & met[use.module]).none()) unfed.push_back(&use);
  }
  if (unfed.empty()) return;

  std::vector<std::string> fed;
  for (const auto& [name, channel] : channels_) {
    if (channel.feeders.any()) fed.push_back(name);
  }
  std::sort(fed.begin(), fed.end());
  for (const Use* use : std::span{unfed}.first(std::min(unfed.size(), most_unfed_named))) {
    const auto& [name, where] = use->name;
    const std::string advice = channels_.at(name).feeders.any()
                                   ? " before a request gets here; put its classifier ahead of this module"
                                   : suggestion(name, fed);
    warnings.push_back(
        {fmt::format("no rule feeds the channel {}{}", in_quotes(name), advice), Fault::bad_input, where});
  }
  if (unfed.size() > most_unfed_named) {
    warnings.push_back({fmt::format("no rule feeds {} more channels", unfed.size() - most_unfed_named),
                        Fault::bad_input, unfed[most_unfed_named]->name.where});
  }
}

ChannelIds ChannelTable::ids() const {
  ChannelIds ids;
  std::vector<std::pair<std::string_view, ChannelId>> sorted;
  sorted.reserve(channels_.size());
  for (const auto& [name, channel] : channels_) sorted.emplace_back(name, channel.id);
  // In order, so that the nodes lie in memory as every later pass visits them.
  std::ranges::sort(sorted);
  for (const auto& [name, id] : sorted) ids.emplace_hint(ids.end(), name, id);
  return ids;
}

Result<ChannelTable::Channel*> ChannelTable::find_or_add(const Located<std::string>& name) {
  if (const auto found = channels_.find(name.value); found != channels_.end()) return &found->second;
  WEIR_TRY(check_new_channel(name.value, name.where, channels_.size()));
  if (const std::optional<MadeFrom> origin = origin_of(name.value)) {
    return bad_input(name.where, "{} cannot name a channel here: a `per` rule makes names like it from {}",
                     in_quotes(name.value), in_quotes(origin->parent));
  }
  const auto kept = earlier_.find(name.value);
  return &channels_.emplace(name.value, Channel{kept == earlier_.end() ? unused_id() : kept->second}).first->second;
}

ChannelId ChannelTable::unused_id() {
  ++last_new_id_;
  while (std::binary_search(earlier_ids_.begin(), earlier_ids_.end(), ChannelId{last_new_id_})) ++last_new_id_;
  return ChannelId{last_new_id_};
}

}  // namespace weir
