// The threads that run the `background` hooks of an inline stack's modules.
#pragma once

#include <filesystem>

#include "guest/shared/stack_view.hpp"
#include "runtime/plan/plan.hpp"

namespace weir {

/// A thread may hang on a dead server, so none is ever joined. Each has its own mapping of the stack instead.
class BackgroundThreads {
 public:
  BackgroundThreads() = default;
  BackgroundThreads(const BackgroundThreads&) = delete;
  ~BackgroundThreads() { update({}, {}, {}, {}); }

  /// After each change of the stack. `shape` is what `view.shape` points to, and `state` the path of its state.
  void update(const Plan& plan, const StackView& view, std::span<const std::byte> shape,
              const std::filesystem::path& state);

  /// Waits until no module of any stack in this process has work left, but no longer than `time`.
  static void await_idle(Duration time);

 private:
  struct Group;
  struct Epoch;
  class Worker;

  /// By the id of their module.
  std::map<std::string, std::shared_ptr<Group>> groups_;
};

}  // namespace weir
