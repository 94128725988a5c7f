// Starts the processes that outlive a run's command: its runtime, and the cleaner of its mounts.
#pragma once

#include <functional>
#include <vector>

#include "base/descriptor.hpp"

namespace weir::cli {

/// Runs `work` in a process that is no child of this one, and then ends that process. It has no terminal, no
/// descriptor but those `kept`, and ignores or blocks the signals that are meant for the command. False with errno set.
bool start_detached(const char* name, const std::vector<Descriptor*>& kept, const std::function<void()>& work);

/// Whether `attempt` succeeds in a child process, whose messages are discarded. It may be killed by a seccomp filter.
bool succeeds_in_child(const std::function<bool()>& attempt);

struct Pipe {
  /// Both ends are empty, with errno set, if it fails.
  static Pipe create();

  Descriptor reading;
  Descriptor writing;
};

}  // namespace weir::cli
