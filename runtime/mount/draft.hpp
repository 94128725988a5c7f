// A stack's settings while they are being edited. Nothing here touches the stack, and little is checked until it
// is planned. An edit takes constant time where it can, so that a batch of them is linear.
#pragma once

#include <unordered_map>

#include "runtime/mount/document.hpp"
#include "runtime/mount/settings.hpp"

namespace weir {

class Draft {
 public:
  using ModuleId = std::optional<std::string>;

  struct Planned {
    Settings settings;
    Plan plan;
  };

  Draft(Settings settings, Moment now);

  /// The stack's own document, to read.
  [[nodiscard]] Value& document() { return document_; }
  [[nodiscard]] Settings& settings() { return settings_; }
  [[nodiscard]] const Moment& now() const { return now_; }
  [[nodiscard]] bool is_edited() const { return is_edited_; }
  /// The version that the stack will have.
  [[nodiscard]] uint64_t version() const { return settings_.version + (is_edited_ ? 1 : 0); }

  /// Each key of `options` is a path such as "channels.bulk.rate", and a null value restores the default.
  Result<> set(const std::string& id, const Value& options);
  Result<> swap(const std::string& id, const std::string& type, const Value& options);
  /// `document` is in its normal form. Overrides end, and no rule keeps a time to live.
  void replace(Value document);
  /// Ahead of the module `before`, or of the last.
  Result<> add_module(Value module, const ModuleId& before);
  Result<> remove_module(const std::string& id);

  struct RulePlace {
    ModuleId module{};
    std::optional<uint64_t> position{};
    std::optional<Duration> time_to_live{};
  };
  /// By default the rule goes last, but ahead of a rule that matches all. An equal rule that exists is renewed.
  Result<> add_rule(Value rule, const RulePlace& place);
  /// Removes the rules of `channel`: all, or the one with `match`. Returns how many.
  Result<size_t> remove_rules(const std::string& channel, const Value& match, const ModuleId& id);
  /// Sends the requests of `channel` to the module `next`, or to the usual one.
  Result<> route(const std::string& channel, const ModuleId& next, const ModuleId& id);

  /// Sets some of a channel's options in the module with `role`.
  Result<> set_channel(Role role, const std::string& channel, const Value& options, const ModuleId& id);
  void set_queue_size(const std::string& channel, uint64_t size);
  /// Removes the channel's rules and options.
  Result<> remove_channel(const std::string& channel);

  /// Drops the rules, overrides and overlay that have expired.
  void expire();

  /// The settings with their document in its normal form, and the plan of what they put in force.
  Result<Planned> plan(const ChannelIds& earlier) &&;

 private:
  /// Call this for any edit that may move what the indexes point to.
  void note_edit();
  Result<> set_option(Value& module, Value& holder, const OptionPath& path, const Value& value);
  size_t remove_rules_if(Value& classifier, FunctionRef<bool(const Value& rule)> is_removed);

  Settings settings_;
  Moment now_;
  Value document_;
  bool is_edited_ = false;
  /// Places in a module's list of rules, by rule_key, and in its map of channels, by name.
  using Index = std::unordered_map<std::string, size_t>;
  std::map<const Value*, Index> indexes_;
};

}  // namespace weir
