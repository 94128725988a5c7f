// How a door (a way for programs to reach a stack) in the runtime's process, such as FUSE, connects to a stack.
#pragma once

#include <atomic>
#include <weir/stack_environment.hpp>

namespace weir {

/// What a signal has done to the program that waits for a request.
enum class CallerState : uint8_t { waiting, told_to_stop, dying };

/// The port for a door whose callers wait in the kernel, where a signal cannot interrupt the wait.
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
    /// Whether other users may use the mount. The stack's `allow` still applies to them.
    bool is_shared;
    /// A placeholder mount that keeps programs out of the directory until the new mount replaces it; may be null.
    std::unique_ptr<VfsDoor>* guard = nullptr;
    /// The runtime's own directory.
    std::string directory{};
    /// The mount is a run's, which makes the directory, and removes the mount even if the runtime is killed. A killed
    /// daemon's mount stays, to keep programs out of the directory.
    bool ends_with_runtime = false;
    /// The stack checks the modes of files for every caller, so the kernel may check them too.
    bool checks_modes = false;
  };
  /// A program that is built with such a door passes an Opener to the runtime that it creates.
  using Opener = Result<std::unique_ptr<VfsDoor>> (*)(const MountOptions& options, std::unique_ptr<DoorPort> port);

  virtual ~VfsDoor() = default;
  [[nodiscard]] virtual size_t open_files() const = 0;

  /// Whether a module of the stack reads the data of calls.
  std::atomic<bool> reads_data = false;
  /// A warning for the user who mounted the stack; may be empty.
  std::string warning;
};

}  // namespace weir
