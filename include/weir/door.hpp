// How a door that lives in the runtime's process, as FUSE does, is connected to a stack.
#pragma once

#include <atomic>
#include <weir/stack_environment.hpp>

namespace weir {

/// What a signal has done to the program that waits for a request.
enum class CallerState : uint8_t { waiting, told_to_stop, dying };

/// The port of a door whose callers wait in the kernel, where no signal ends their wait.
class DoorPort : public LocalPort {
 public:
  /// While `call` or `ask` waits, the waiting thread calls this at intervals.
  CallerState (*caller_state)(const Caller& caller) = nullptr;
};

/// A stack's mount in the kernel's file system. Destroying it unmounts.
class VfsDoor {
 public:
  struct MountOptions {
    std::string path;
    /// The directory that holds the files; empty if the stack holds them.
    std::string backing;
    /// Whether other users may come in, so far as the stack allows them.
    bool is_shared;
    /// A door that keeps programs out of the directory until this one takes its place; may be null.
    std::unique_ptr<VfsDoor>* guard = nullptr;
  };
  /// The program that creates a runtime gives it one of these, if it has such a door.
  using Opener = Result<std::unique_ptr<VfsDoor>> (*)(const MountOptions& options, std::unique_ptr<DoorPort> port);

  virtual ~VfsDoor() = default;
  [[nodiscard]] virtual size_t open_files() const = 0;

  /// Whether a module of the stack reads the data of calls.
  std::atomic<bool> reads_data = false;
  /// For the user who mounted the stack; may be empty.
  std::string warning;
};

}  // namespace weir
