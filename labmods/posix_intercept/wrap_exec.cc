// Calls that start programs.
#include <alloca.h>
#include <spawn.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>

#include "copies.hpp"
#include "exact.hpp"
#include "exact_programs.hpp"
#include "files.hpp"
#include "guest/attach/launch.hpp"
#include "paths.hpp"
#include "pointers.hpp"
#include "process.hpp"
#include "spawn_actions.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

using Strings = char* const*;

bool is_readable_list(Strings list) {
  for (; list != nullptr; ++list) {
    if (!is_readable(list, sizeof *list)) return false;
    if (*list == nullptr) break;
    if (!is_readable_text(*list, SIZE_MAX)) return false;
  }
  return true;
}

/// Only the door to stores can start a program that lies in one.
template <class Plain, class Door>
auto unless_stored(Plain plain, Door door) {
  return [=](int* child, const char* path, auto... rest) {
    return is_in_store(AT_FDCWD, path) ? door(child, path, rest...) : plain(child, path, rest...);
  };
}

/// Starts `what` with that environment, or `launcher` in its place if that is not null. Returns 0 or an errno.
using Start = FunctionRef<int(const char* launcher, const ProgramStart& what, Strings environment)>;

int launch(const ProgramStart& what, guest::Inheritance handed_down, Strings environment, Start start) {
  guest::Program program = what.program;
  const guest::ScopedDescriptor directory = directory_after(actions_in(*program.path != '/' ? what.actions : nullptr));
  if (directory) program.working_directory = directory.get();
  handed_down.directory = what.directory.value_or(handed_down.directory);
  handed_down.has_changed_directory = handed_down.has_changed_directory || what.directory.has_value();
  const auto start_amended = [&](const char* launcher, Strings amended) { return start(launcher, what, amended); };
  return guest::launch(runtimes, handed_down, program, environment, start_amended).value_or(EACCES);
}

int spawn(const ProgramStart& wanted, Strings environment, Start start) {
  const std::optional<guest::Inheritance> handed_down = inheritance();
  if (!handed_down || !is_readable_text(wanted.program.path) || !is_readable_list(environment)) {
    return start(nullptr, wanted, environment);
  }
  const auto launch_found = [&](const ProgramStart& found) { return launch(found, *handed_down, environment, start); };
  const bool is_exact =
      *wanted.program.path != '\0' && needs(Needs::exact_paths) && is_readable_list(wanted.program.arguments);
  return is_exact ? start_exactly(wanted, launch_found) : launch_found(wanted);
}

/// `call` takes the path, the arguments and the environment.
template <class Exec>
int exec(guest::Program program, Strings arguments, Strings environment, Exec call) {
  program.arguments = arguments;
  move_copies_before_exec();
  store::share_all(store::Sharing::kept_at_exec);
  if (const int error = program.directory != AT_FDCWD
                            ? store::give_to_kernel(program.directory, "starting a program by a descriptor")
                            : 0;
      error != 0)
    return static_cast<int>(fail_with(error));
  errno = spawn({program}, environment, [&](const char* launcher, const ProgramStart& what, Strings amended) {
    if (launcher != nullptr)
      return static_cast<int>(-system_call(SYS_execve, launcher, what.program.arguments, amended));
    call(what.program.path, what.program.arguments, amended);
    return errno;
  });
  return -1;
}

/// Gathers the arguments of an execl, and calls `call(arguments, list)` with the list just past them.
template <class Call>
int with_argument_list(const char* first, va_list list, Call call) {
  va_list counting;
  va_copy(counting, list);
  size_t count = 1;
  for (const char* argument = first; argument != nullptr; argument = va_arg(counting, const char*)) ++count;
  va_end(counting);
  auto** arguments = static_cast<const char**>(alloca(count * sizeof(char*)));
  arguments[0] = first;
  for (size_t index = 1; index < count; ++index) arguments[index] = va_arg(list, const char*);
  return call(const_cast<Strings>(arguments));
}

template <class Write>
void write_quoted(std::string_view text, Write write) {
  write("'");
  for (const char& letter : text) write(letter == '\'' ? "'\\''" : std::string_view{&letter, 1});
  write("'");
}

/// system and popen take the environment as it is, and other threads may be reading it. So if a variable is missing,
/// the command is changed to set it and start a second shell. `run` returns whether a shell started.
void with_shell_command(const char* command, FunctionRef<bool(const char*)> run) {
  const std::optional<guest::Inheritance> handed_down = inheritance();
  if (!handed_down || command == nullptr) return static_cast<void>(run(command));
  const guest::EnvironmentEdits edits{environ, *handed_down, true};
  const auto compose = [&](auto write) {
    for (const auto& [name, value] : edits.all()) {
      write("export ");
      write(name);
      write("=");
      for (const std::string_view piece : value) write_quoted(piece, write);
      write(";");
    }
    write("exec /bin/sh -c ");
    write_quoted(command, write);
    write(" sh");
  };
  size_t size = 1;
  if (!edits.all().empty()) compose([&](std::string_view text) { size += text.size(); });
  auto* composed = reinterpret_cast<char*>(size > 1 ? guest::allocate_pages(size) : nullptr);
  if (char* end = composed) compose([&](std::string_view text) { end = std::ranges::copy(text, end).out; });

  runtimes.announce_arrival();
  if (!run(composed != nullptr ? composed : command)) runtimes.cancel_arrival();
  if (composed != nullptr) guest::unmap_memory(composed, size);
}

}  // namespace

WEIR_WRAP(int, execve, const char* path, Strings arguments, Strings environment) {
  return exec({.path = path}, arguments, environment, next_execve);
}
WEIR_WRAP(int, execvpe, const char* name, Strings arguments, Strings environment) {
  return exec({.path = name, .is_searched_for = true}, arguments, environment, next_execvpe);
}
WEIR_WRAP(int, execveat, int directory, const char* path, Strings arguments, Strings environment, int flags) {
  return exec({directory, path}, arguments, environment,
              [=](auto... what) { next_execveat(directory, what..., flags); });
}
WEIR_WRAP(int, fexecve, int file, Strings arguments, Strings environment) {
  return exec({file, ""}, arguments, environment,
              [=](const char* /*path*/, auto... rest) { next_fexecve(file, rest...); });
}
WEIR_WRAP(int, execv, const char* path, Strings arguments) { return wrap_execve(path, arguments, environ); }
WEIR_WRAP(int, execvp, const char* name, Strings arguments) { return wrap_execvpe(name, arguments, environ); }

WEIR_EXPORT(int, execl, const char* path, const char* first, ...);
int wrap_execl(const char* path, const char* first, ...) {
  va_list list;
  va_start(list, first);
  const int result = with_argument_list(first, list, [=](Strings arguments) { return wrap_execv(path, arguments); });
  va_end(list);
  return result;
}

WEIR_EXPORT(int, execlp, const char* name, const char* first, ...);
int wrap_execlp(const char* name, const char* first, ...) {
  va_list list;
  va_start(list, first);
  const int result = with_argument_list(first, list, [=](Strings arguments) { return wrap_execvp(name, arguments); });
  va_end(list);
  return result;
}

WEIR_EXPORT(int, execle, const char* path, const char* first, ...);
int wrap_execle(const char* path, const char* first, ...) {
  va_list list;
  va_start(list, first);
  const int result = with_argument_list(
      first, list, [&](Strings arguments) { return wrap_execve(path, arguments, va_arg(list, Strings)); });
  va_end(list);
  return result;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
/// Defines the wrapper of a function that takes what posix_spawn does, and that `function` starts.
#define WEIR_WRAP_SPAWN(WRAP, name, function, searches)                                                         \
  WRAP(int, name, int* child, const char* path, const void* actions, const void* attributes, Strings arguments, \
       Strings environment) {                                                                                   \
    before_fork();                                                                                              \
    return spawn({{.path = path, .is_searched_for = searches, .arguments = arguments}, actions}, environment,   \
                 [=](const char* launcher, const ProgramStart& what, Strings amended) {                         \
                   return function(child, launcher != nullptr ? launcher : what.program.path, what.actions,     \
                                   attributes, what.program.arguments, amended);                                \
                 });                                                                                            \
  }
// NOLINTEND(bugprone-macro-parentheses)

WEIR_WRAP_SPAWN(WEIR_WRAP, posix_spawn, next_posix_spawn, false)
WEIR_WRAP_SPAWN(WEIR_WRAP, posix_spawnp, next_posix_spawnp, true)
// From glibc 2.39 on.
WEIR_WRAP_SPAWN(WEIR_WRAP, pidfd_spawn, next_pidfd_spawn, false)
WEIR_WRAP_SPAWN(WEIR_WRAP, pidfd_spawnp, next_pidfd_spawnp, true)
#if WEIR_HAS_EARLY_GLIBC
// These hand a file that the kernel cannot execute to the shell.
WEIR_WRAP_SPAWN(WEIR_WRAP_FIRST, posix_spawn, unless_stored(first_posix_spawn, next_posix_spawn), false)
WEIR_WRAP_SPAWN(WEIR_WRAP_FIRST, posix_spawnp, unless_stored(first_posix_spawnp, next_posix_spawnp), true)
#endif

WEIR_WRAP(int, system, const char* command) {
  int status = -1;
  before_fork();
  with_shell_command(command, [&](const char* amended) { return (status = next_system(amended)) != -1; });
  return status;
}
WEIR_WRAP(FILE*, popen, const char* command, const char* mode) {
  FILE* stream = nullptr;
  before_fork();
  with_shell_command(command, [&](const char* amended) { return (stream = next_popen(amended, mode)) != nullptr; });
  if (stream != nullptr) forget_file(stream->_fileno);
  return stream;
}

}  // namespace weir::intercept
