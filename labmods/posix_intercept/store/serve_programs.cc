// Starting programs with a store that has no mount. The kernel is given a copy in memory of a program that lies in the
// store, or a script's interpreter; and the file actions of posix_spawn are given descriptors in place of paths.
#include <alloca.h>
#include <spawn.h>
#include <unistd.h>

#include "guest/attach/program.hpp"
#include "guest/attach/script.hpp"
#include "labmods/posix_intercept/pointers.hpp"
#include "labmods/posix_intercept/spawn_actions.hpp"
#include "sharing.hpp"

namespace weir::intercept::store {

ssize_t serve_pread64(int descriptor, void* buffer, size_t size, off_t offset);

namespace {

using Strings = char* const*;

struct Start {
  /// Returns 0 or an errno.
  FunctionRef<int(const char* path, Strings arguments)> call;
  SpawnActions actions{};
};

/// As many as the kernel follows.
constexpr int most_interpreters = 4;

bool are_all_mounted() { return std::ranges::all_of(stores(), kernel_device); }

/// A descriptor that the table of open files may know.
class Temporary {
 public:
  explicit Temporary(int descriptor = -1) : descriptor_{descriptor} {}
  Temporary(const Temporary&) = delete;
  ~Temporary() { reset(-1); }

  void reset(int descriptor) {
    if (descriptor_ >= 0) system_call(SYS_close, forget_file(descriptor_));
    descriptor_ = descriptor;
  }
  [[nodiscard]] int get() const { return descriptor_; }

 private:
  int descriptor_;
};

int open_anywhere(int directory, const char* path, int flags, mode_t mode = 0) {
  return open_at(directory, path, flags | O_CLOEXEC, mode, [=](int at, const char* found) {
    return with_errno(system_call(SYS_openat, at, found, flags | O_CLOEXEC, mode));
  });
}

int start_copy(int file, size_t size, const char* path, Strings arguments, Start start) {
  guest::FixedText<128> name;
  name << guest::base_name(path);
  const guest::ScopedDescriptor copy{system_call(SYS_memfd_create, name.c_str(), MFD_CLOEXEC)};
  if (!copy) return copy.error();
  std::byte* bytes = system_call(SYS_ftruncate, copy.get(), size) == 0
                         ? guest::map_memory(size, PROT_READ | PROT_WRITE, MAP_SHARED, copy.get())
                         : nullptr;
  if (bytes == nullptr) return ENOMEM;
  const ssize_t read = serve_pread64(file, bytes, size, 0);
  guest::unmap_memory(bytes, size);
  forget_pages(bytes, size);
  if (read != static_cast<ssize_t>(size)) return read < 0 ? errno : EIO;
  const auto loses = [&](const SpawnAction& action) {
    return action.closes(copy.get()) || action.replaces(copy.get());
  };
  if (std::ranges::none_of(start.actions, loses)) return start.call(link_in_proc(copy.get()).c_str(), arguments);
  // posix_spawn returns only once the program has started, so the parent's descriptor is still there.
  std::array<char, 32> thread{};
  const long length = system_call(SYS_readlinkat, AT_FDCWD, "/proc/thread-self", thread.data(), thread.size() - 1);
  if (length < 0) return static_cast<int>(-length);
  guest::FixedText<64> in_parent;
  in_parent << "/proc/" << thread.data() << "/fd/" << long{copy.get()};
  return start.call(in_parent.c_str(), arguments);
}

/// Whether the kernel can run a file of its own by itself: no interpreter of it lies in a store.
bool is_kernels_alone(const char* path, int depth = 0) {
  guest::ScriptHead head;
  if (depth == most_interpreters || !head.read(path)) return true;
  FileCall check{Op::stat};
  bool is_as_named = false;
  on_path(AT_FDCWD, head.interpreter(), check, [&](int, const char* found) {
    is_as_named = found == head.interpreter();
    return 0L;
  });
  return is_as_named && is_kernels_alone(head.interpreter(), depth + 1);
}

/// `path` starts at `directory`, where the program will too.
int start_program(int directory, const char* path, Strings arguments, Start start, int depth = 0) {
  if (depth > most_interpreters) return ELOOP;
  int error = 0;
  bool has_started = false;
  FileCall check{Op::access, {.mode = X_OK}};
  const auto start_if_kernels = [&](int at, const char* found) {
    has_started = !guest::may_execute(at, found) || is_kernels_alone(found);
    if (has_started) error = start.call(found, arguments);
    return 0L;
  };
  if (on_path(directory, path, check, start_if_kernels) < 0) return errno;
  if (has_started) return error;
  const files::Status& status = check.call.status;
  if (!check.store.empty() && (!S_ISREG(status.mode) || (status.mode & 0111U) == 0)) return EACCES;
  if (!check.store.empty() && kernel_device(*store_at(check.store)) != 0) return start.call(path, arguments);

  const Temporary file{open_anywhere(directory, path, O_RDONLY)};
  guest::ScriptHead head;
  if (file.get() < 0 || serve_pread64(file.get(), head.data(), guest::ScriptHead::size, 0) < 0) return errno;
  if (std::string_view{head.data()}.starts_with(ELFMAG))
    return start_copy(file.get(), status.size, path, arguments, start);
  if (!head.parse()) return ENOEXEC;
  Strings all = head.arguments_for(path, arguments, alloca(guest::ScriptHead::room_for(arguments)));
  return start_program(directory, head.interpreter(), all, start, depth + 1);
}

/// As execvp does. False if PATH has no such program, which is then left to the C library to say.
bool search(int directory, const char* name, guest::PathText& found) {
  if (std::strchr(name, '/') != nullptr) return (found << name).size() > 0;
  return *name != '\0' && guest::search_path(name, found, [&] {
    FileCall check{Op::access, {.mode = X_OK}};
    const auto is_kernels_program = [](int at, const char* path) {
      struct stat status {};
      const bool is_file = system_call(SYS_newfstatat, at, path, &status, 0) == 0 && S_ISREG(status.st_mode);
      return is_file && guest::may_execute(at, path) ? 0L : fail_with(EACCES);
    };
    const uint32_t& mode = check.call.status.mode;
    return on_path(directory, found.c_str(), check, is_kernels_program) == 0 &&
           (check.store.empty() || (S_ISREG(mode) && (mode & 0111U) != 0));
  });
}

/// Carries out the file actions that have a path in a store, and puts actions on their descriptors in their place.
class Spawn {
 public:
  using Call = FunctionRef<int(int directory, const void* actions)>;

  Spawn(const void* list, std::span<SpawnAction> copy) : list_{list}, actions_{copy} {
    std::ranges::copy(actions_in(list), copy.begin());
    for (const SpawnAction& action : actions_) {
      const bool has_target = action.kind == Kind::dup2 || action.kind == Kind::open || action.kind == Kind::close;
      if (has_target)
        least_free_ = std::max(least_free_, (action.kind == Kind::dup2 ? action.dup2.to : action.open.descriptor) + 1);
    }
  }

  /// From the action at `index` on. Each descriptor that it opens lasts until `call` has returned.
  int run(size_t index, int directory, Call call) {
    while (index < actions_.size() && actions_[index].kind != Kind::open && actions_[index].kind != Kind::chdir &&
           actions_[index].kind != Kind::fchdir)
      ++index;
    if (index == actions_.size()) {
      if (list_ == nullptr) return call(directory, nullptr);
      auto list = *static_cast<const posix_spawn_file_actions_t*>(list_);
      list.__actions = reinterpret_cast<decltype(list.__actions)>(actions_.data());
      return call(directory, &list);
    }
    SpawnAction& action = actions_[index];
    Temporary opened;
    Temporary given;
    if (action.kind == Kind::open) {
      if (const int error = open_in_store(action, directory, given); error != 0) return error;
      return run(index + 1, directory, call);
    }
    if (action.kind == Kind::chdir) opened.reset(open_anywhere(directory, action.chdir, O_PATH | O_DIRECTORY));
    directory = action.kind == Kind::chdir ? opened.get() : descriptor_before(index, action.fchdir);
    if (directory < 0) return action.kind == Kind::chdir ? errno : EBADF;
    if (const int error = enter(action, directory, given); error != 0) return error;
    return run(index + 1, directory, call);
  }

 private:
  using Kind = SpawnAction::Kind;

  /// The parent's descriptor for one that the child has by then.
  [[nodiscard]] int descriptor_before(size_t index, int descriptor) const {
    while (index-- > 0) {
      if (actions_[index].kind == Kind::dup2 && actions_[index].replaces(descriptor))
        descriptor = actions_[index].dup2.from;
    }
    return descriptor;
  }

  /// No action replaces or closes the duplicate.
  int give(int descriptor, Temporary& given) const {
    given.reset(static_cast<int>(with_errno(system_call(SYS_fcntl, descriptor, F_DUPFD_CLOEXEC, least_free_))));
    return given.get() < 0 ? errno : 0;
  }

  int open_in_store(SpawnAction& action, int directory, Temporary& given) const {
    const SpawnAction::Open wanted = action.open;
    bool is_as_named = false;
    const Temporary opened{
        open_at(directory, wanted.path, wanted.flags | O_CLOEXEC, wanted.mode, [&](int at, const char* found) {
          is_as_named = found == wanted.path;
          return is_as_named ? -1L
                             : with_errno(system_call(SYS_openat, at, found, wanted.flags | O_CLOEXEC, wanted.mode));
        })};
    if (opened.get() < 0) return is_as_named ? 0 : errno;
    shared(opened.get());
    const int error = give(opened.get(), given);
    action.kind = Kind::dup2;
    action.dup2 = {given.get(), wanted.descriptor};
    return error;
  }

  int enter(SpawnAction& action, int directory, Temporary& given) const {
    const Opened file = opened_as(directory);
    if (!file && action.kind == Kind::fchdir) return 0;
    FileCall check{Op::access, {.mode = X_OK}};
    if (file && on_file(file, check) != 0) return errno;
    if (file && !S_ISDIR(check.call.status.mode)) return ENOTDIR;
    const guest::ScopedDescriptor marker =
        file ? open_marker(*file.store, check.call.status.node) : guest::ScopedDescriptor{-1};
    const int error = give(file ? marker.get() : directory, given);
    action.kind = Kind::fchdir;
    action.fchdir = given.get();
    return error;
  }

  const void* list_;
  std::span<SpawnAction> actions_;
  int least_free_ = 0;
};

/// `real` is the C library's posix_spawn, with the arguments that never change bound.
int spawn(const char* name, bool is_searched_for, const void* actions, Strings arguments,
          FunctionRef<int(const char* path, const void* actions, Strings arguments)> real) {
  const size_t count = actions_in(actions).size();
  Spawn prepared{actions, {static_cast<SpawnAction*>(alloca(count * sizeof(SpawnAction))), count}};
  return prepared.run(0, AT_FDCWD, [&](int directory, const void* amended) {
    guest::PathText found;
    if (is_searched_for && !search(directory, name, found)) return ENOENT;
    const auto start = [&](const char* path, Strings all) { return real(path, amended, all); };
    return start_program(directory, is_searched_for ? found.c_str() : name, arguments, {start, actions_in(amended)});
  });
}

}  // namespace

WEIR_SERVE(int, execve, const char* path, Strings arguments, Strings environment) {
  if (are_all_mounted()) return real_execve(path, arguments, environment);
  const auto start = [=](const char* found, Strings all) {
    real_execve(found, all, environment);
    return errno;
  };
  return static_cast<int>(fail_with(start_program(AT_FDCWD, path, arguments, {start})));
}

WEIR_SERVE(int, execvpe, const char* name, Strings arguments, Strings environment) {
  guest::PathText found;
  if (are_all_mounted() || !search(AT_FDCWD, name, found)) return real_execvpe(name, arguments, environment);
  serve_execve(found.c_str(), arguments, environment);
  if (errno != ENOEXEC) return -1;
  guest::ScriptHead shell;
  std::strcpy(shell.data(), "#!/bin/sh");
  shell.parse();
  Strings all = shell.arguments_for(found.c_str(), arguments, alloca(guest::ScriptHead::room_for(arguments)));
  return real_execve(shell.interpreter(), all, environment);
}

WEIR_SERVE(int, posix_spawn, pid_t* pid, const char* path, const void* actions, const void* attributes,
           Strings arguments, Strings environment) {
  const auto real = [=](const char* found, const void* amended, Strings all) {
    return real_posix_spawn(pid, found, amended, attributes, all, environment);
  };
  return are_all_mounted() ? real(path, actions, arguments) : spawn(path, false, actions, arguments, real);
}

WEIR_SERVE(int, posix_spawnp, pid_t* pid, const char* name, const void* actions, const void* attributes,
           Strings arguments, Strings environment) {
  if (are_all_mounted()) return real_posix_spawnp(pid, name, actions, attributes, arguments, environment);
  return spawn(name, true, actions, arguments, [=](const char* found, const void* amended, Strings all) {
    return real_posix_spawn(pid, found, amended, attributes, all, environment);
  });
}

}  // namespace weir::intercept::store
