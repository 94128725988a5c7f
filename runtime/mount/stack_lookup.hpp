// What a runtime tells its stacks of each other.
#pragma once

#include <atomic>
#include <mutex>

#include <weir/door.hpp>
#include "runtime/plan/plan.hpp"

namespace weir {

class MountedStack;

struct StackLookup {
  std::function<Result<const MountedStack*>(const std::string& name)> find;
  /// Only a daemon honours `vfs`.
  bool opens_doors = false;
  VfsDoor::Opener open_vfs_door = nullptr;
  bool is_inspected = false;
  /// From any thread: a stack's health has changed.
  std::function<void()> notify{};
  /// Modules start without the control lock. So this guards `find`, and the plan and engine of what it finds.
  mutable std::mutex mutex{};
};

}  // namespace weir
