// Unmounts stacks. A stack leaves the namespace at once, and its modules stop on a thread of their own.
#pragma once

#include "runtime/mount/recovery.hpp"

namespace weir {

class Stopper {
 public:
  Stopper(RuntimeContext& context, Recorder& recorder)
      : context_{context}, stacks_{context.stacks}, recorder_{recorder} {}

  /// Waits until no change of the stack is under way. If `is_forced`, it cancels the change.
  Result<> await_change(const MountName& name, bool is_forced);
  /// See Runtime::unmount and Runtime::stop.
  Result<std::string> unmount(const MountName& name, bool is_forced);
  Result<> stop_all();

  void stop_running(StackId id);
  void stop_pending(StackId id);
  /// Removes the stacks that have finished stopping from the table.
  void forget_stopped();

 private:
  void begin_stop(StoppingStack stack, const std::function<void()>& stop, bool needs_thread);
  bool await_stopped(const std::vector<StackId>& ids, Duration timeout);

  RuntimeContext& context_;
  StackTable& stacks_;
  Recorder& recorder_;
};

}  // namespace weir
