// Mounts stacks: for an operator, from the journal, or from the configuration folder. If a stack of the last two kinds
// cannot start, it stays pending, keeps clients out of its path, and is tried again.
#pragma once

#include "runtime/mount/stopper.hpp"

namespace weir {

class Starter {
 public:
  Starter(RuntimeContext& context, Recorder& recorder, Stopper& stopper)
      : context_{context}, stacks_{context.stacks}, recorder_{recorder}, stopper_{stopper} {}

  /// See Runtime::mount and Runtime::configure.
  Result<> mount(Plan plan, uint32_t layer);
  void configure(const std::vector<std::filesystem::path>& files);
  /// Starts the pending stacks that have not been tried, in order, and gives them a moment to come up.
  void start_expected();
  /// Makes running stacks of those whose attempts have succeeded, and notes the failures of the others.
  void end_attempts();
  /// Ends attempts, and begins those that are due.
  void poll(Instant now);
  /// Gives a store that has no segments a Placeholder.
  Result<> keep_clients_out(PendingStack& stack);
  void note_failure(PendingStack& stack, const Error& error, Duration spent = {});

 private:
  void try_again(PendingStack& stack);
  Result<Draft::Planned> plan_from_settings(PendingStack& stack);
  Result<Draft::Planned> plan_from_file(PendingStack& stack);
  void begin_attempt(PendingStack& stack, Result<Draft::Planned> planned);
  bool end_attempt(PendingStack& stack);
  void remove_left_placeholders(std::string_view path = {});

  RuntimeContext& context_;
  StackTable& stacks_;
  Recorder& recorder_;
  Stopper& stopper_;
};

}  // namespace weir
