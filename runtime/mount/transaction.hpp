// The edits of one call or one batch. They take effect together or not at all.
#pragma once

#include <list>

#include "runtime/mount/live_stack.hpp"

namespace weir {

class Transaction {
 public:
  explicit Transaction(Moment now) : now_{now} {}

  /// The stack as edited so far. `version`, if given, is the one that the caller based its edit on.
  Result<Draft*> edit(LiveStack& stack, std::optional<uint64_t> version);
  /// Leaves `stack` alone after all, unless it has been edited.
  void skip(const LiveStack& stack);

  /// Whether an edit was refused only because another change of its stack is under way.
  [[nodiscard]] bool has_met_change() const { return has_met_change_; }

  struct Outcome {
    Warnings warnings;
    /// For the log: each stack whose own settings changed, with its new version.
    std::vector<std::string> changed;
  };
  /// Plans every stack before it changes any.
  Result<Outcome> commit();

 private:
  Moment now_;
  bool has_met_change_ = false;
  std::list<std::pair<LiveStack*, Draft>> drafts_;
};

}  // namespace weir
