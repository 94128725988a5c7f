// Numbers a stack's channels as its modules name them, and knows which module feeds which.
#pragma once

#include <unordered_map>

#include "runtime/plan/graph.hpp"

namespace weir {

class ChannelTable {
 public:
  /// `earlier` must outlive the table.
  explicit ChannelTable(const ChannelIds& earlier);

  /// Says that a `per` rule makes channels from `parent`.
  void note_parent(const std::string& parent, Per per) { parents_.emplace(parent, per); }
  /// The parent from which a `per` rule could make a channel of this name, if there is one.
  [[nodiscard]] std::optional<MadeFrom> origin_of(const std::string& name) const;

  Result<ChannelId> feed(const Located<std::string>& name, size_t module);
  Result<ChannelId> use(const Located<std::string>& name, size_t module);
  /// Adds these earlier channels, unless a `per` rule now makes such names. Returns those that nothing feeds.
  std::set<ChannelId> keep(std::span<const std::string> names);

  /// `met` is check_graph's result. A channel counts as fed only if the feeding module comes before the using module.
  void warn_of_unfed(std::span<const ModuleSet> met, Warnings& warnings) const;
  [[nodiscard]] ChannelIds ids() const;

 private:
  struct Channel {
    ChannelId id;
    ModuleSet feeders{};
  };
  struct Use {
    Located<std::string> name;
    size_t module;
  };

  Result<Channel*> find_or_add(const Located<std::string>& name);
  ChannelId unused_id();

  const ChannelIds& earlier_;
  std::vector<ChannelId> earlier_ids_;  ///< Sorted.
  uint32_t last_new_id_ = 0;
  std::unordered_map<std::string, Channel> channels_;
  std::vector<Use> uses_;
  std::map<std::string, Per> parents_;
};

}  // namespace weir
