// What posix_spawn does in the child before it starts the program.
#pragma once

#include <span>

#include "guest/attach/kernel.hpp"

namespace weir::intercept {

/// glibc's __spawn_action, to which later versions have only added kinds.
struct SpawnAction {
  enum class Kind : int { close, dup2, open, chdir, fchdir, closefrom };
  struct Descriptors {
    int from;
    int to;
  };
  struct Open {
    int descriptor;
    const char* path;
    int flags;
    mode_t mode;
  };

  /// Whether it gives that descriptor another file.
  [[nodiscard]] bool replaces(int descriptor) const {
    return (kind == Kind::dup2 && dup2.to == descriptor) || (kind == Kind::open && open.descriptor == descriptor);
  }

  [[nodiscard]] bool closes(int descriptor) const {
    return (kind == Kind::close && close == descriptor) || (kind == Kind::closefrom && close <= descriptor);
  }

  Kind kind;
  union {
    int close;
    Descriptors dup2;
    Open open;
    const char* chdir;
    int fchdir;
  };
};

using SpawnActions = std::span<const SpawnAction>;

/// `list` is a posix_spawn_file_actions_t, or null.
SpawnActions actions_in(const void* list);

/// The directory in which the program will start; none if the actions do not change it.
guest::ScopedDescriptor directory_after(SpawnActions actions);

}  // namespace weir::intercept
