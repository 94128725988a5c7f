// What a runtime tells its stacks of each other, and the door by which the kernel's file system reaches one.
#pragma once

#include <atomic>
#include <mutex>

#include <weir/door.hpp>
#include "runtime/plan/plan.hpp"

namespace weir {

class MountedStack;

/// A stack that is mounted in the kernel's file system, until this is destroyed.
class VfsDoor {
 public:
  struct Wish {
    std::string path;
    /// The directory that holds the files; empty if the stack does.
    std::string backing;
    /// Whether other users may come in, so far as the stack allows them.
    bool is_shared;
    /// A door that keeps programs out of the directory until this one takes its place; may be null.
    std::unique_ptr<VfsDoor>* guard = nullptr;
  };
  using Opener = Result<std::unique_ptr<VfsDoor>> (*)(const Wish& wish, std::unique_ptr<DoorEntrance> entrance);

  /// Set by the program that has such a door.
  static inline constinit Opener opener = nullptr;

  virtual ~VfsDoor() = default;
  [[nodiscard]] virtual size_t open_files() const = 0;

  /// Whether a module of the stack does, at present.
  std::atomic<bool> reads_data = false;
  /// For whoever has mounted it; may be empty.
  std::string warning;
};

struct Neighbourhood {
  std::function<Result<const MountedStack*>(const std::string& name)> find;
  /// Only a daemon honours `vfs`.
  bool opens_doors = false;
  bool is_inspected = false;
  /// From any thread: a stack's health has changed.
  std::function<void()> notify{};
  /// Modules start without the control lock. So this guards `find`, and the plan and engine of what it finds.
  mutable std::mutex mutex{};
};

}  // namespace weir
