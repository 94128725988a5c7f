#include "spawn_actions.hpp"

#include <spawn.h>

#include <span>

namespace weir::intercept {
namespace {

using guest::ScopedDescriptor;

/// glibc's __spawn_action, to which later versions have only added kinds.
struct Action {
  enum class Kind : int { close, dup2, open, chdir, fchdir };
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

  Kind kind;
  union {
    Descriptors dup2;
    Open open;
    const char* chdir;
    int fchdir;
  };
};

using Actions = std::span<const Action>;

ScopedDescriptor directory_after(Actions actions);

ScopedDescriptor open_after(Actions actions, const char* path) {
  const ScopedDescriptor base = directory_after(actions);
  return guest::open_scoped(path, O_PATH | O_DIRECTORY, base ? base.get() : AT_FDCWD);
}

ScopedDescriptor descriptor_after(Actions actions, int descriptor) {
  for (size_t index = actions.size(); index-- > 0;) {
    const Action& action = actions[index];
    if (action.kind == Action::Kind::dup2 && action.dup2.to == descriptor) descriptor = action.dup2.from;
    if (action.kind == Action::Kind::open && action.open.descriptor == descriptor) {
      return open_after(actions.first(index), action.open.path);
    }
  }
  return guest::open_scoped(".", O_PATH | O_DIRECTORY, descriptor);
}

ScopedDescriptor directory_after(Actions actions) {
  for (size_t index = actions.size(); index-- > 0;) {
    const Action& action = actions[index];
    if (action.kind == Action::Kind::chdir) return open_after(actions.first(index), action.chdir);
    if (action.kind == Action::Kind::fchdir) return descriptor_after(actions.first(index), action.fchdir);
  }
  return ScopedDescriptor{-ENOENT};
}

}  // namespace

ScopedDescriptor working_directory_after(const void* actions) {
  if (actions == nullptr) return ScopedDescriptor{-ENOENT};
  const auto& list = *static_cast<const posix_spawn_file_actions_t*>(actions);
  return directory_after({reinterpret_cast<const Action*>(list.__actions), static_cast<size_t>(list.__used)});
}

}  // namespace weir::intercept
