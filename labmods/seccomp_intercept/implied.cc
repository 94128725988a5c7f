// Calls that use a file without being file calls. Only guards see them, and nothing charges them.
#include <linux/fs.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "call_paths.hpp"
#include "guest/attach/program.hpp"
#include "guest/attach/script.hpp"
#include "guest/door/copies.hpp"
#include "signal_guard.hpp"

namespace weir::supervisor {
namespace {

Reply imply(Call& call, std::string_view what, Side side, int descriptor, Name name = std::nullopt) {
  CallPaths paths{call};
  paths.add(side, descriptor, std::move(name));
  return paths.imply(what);
}

/// Empty for an abstract name, or an address of another family.
std::string socket_path(Call& call) {
  sockaddr_un address{};
  const size_t size = std::min<size_t>(static_cast<uint32_t>(call.argument(2)), sizeof address);
  if (!call.task().read(call.argument(1), &address, size) || address.sun_family != AF_UNIX) return {};
  return {address.sun_path, ::strnlen(address.sun_path, sizeof address.sun_path)};
}

/// A dedupe changes the files in its list, and only reads the descriptor's.
Reply check_dedupe(Call& call, const Side& side) {
  const auto count = call.task().read<uint16_t>(call.argument(2) + offsetof(file_dedupe_range, dest_count));
  for (size_t index = 0; index < count.value_or(0); ++index) {
    const auto target = call.task().read<file_dedupe_range_info>(call.argument(2) + sizeof(file_dedupe_range) +
                                                                 index * sizeof(file_dedupe_range_info));
    if (!target) break;
    if (const Reply reply = imply(call, "ioctl", side, static_cast<int>(target->dest_fd))) return reply;
  }
  return proceed;
}

/// The kernel opens a script's interpreter too.
Reply check_exec(Call& call, int directory, const std::string& name) {
  const Side side{.path = {}, .op = Op::open};
  const bool is_descriptor = name.empty() && directory != AT_FDCWD;
  if (const Reply reply = imply(call, "exec", side, directory, is_descriptor ? std::nullopt : Name{name})) return reply;
  const std::string route = call.task().route_to(directory, name);
  struct stat status {};
  guest::ScriptHead script;
  const bool is_script = guest::status_at(AT_FDCWD, route.c_str(), status, guest::Freshness::cached) &&
                         S_ISREG(status.st_mode) && script.read(route.c_str());
  return is_script ? imply(call, "exec", side, AT_FDCWD, script.interpreter()) : proceed;
}

Reply check(Call& call) {
  const CallShape& shape = call.shape();
  const int descriptor = call.descriptor(shape.descriptor);
  Side side{.path = {}, .op = shape.op, .flags = shape.flags_in(call.slot().notification.data.args)};
  const auto name = [&] { return read_name(call.task(), call.argument(shape.path), side); };
  switch (shape.number) {
    case SYS_bind:
      side.argument = S_IFSOCK | ACCESSPERMS;
      return imply(call, "bind", side, descriptor, socket_path(call));
    case SYS_connect: return imply(call, "connect", side, descriptor, socket_path(call));
    case SYS_chdir: side.argument = X_OK; return imply(call, "chdir", side, descriptor, name());
    case SYS_inotify_add_watch:
      if ((call.argument(2) & IN_DONT_FOLLOW) != 0) side.flags |= AT_SYMLINK_NOFOLLOW;
      return imply(call, "inotify_add_watch", side, descriptor, name());
    case SYS_mmap:
      // Whatever its protection is now, mprotect can make it writable.
      if (descriptor < 0) return proceed;
      if ((call.argument(3) & MAP_SHARED) == 0 || !guest::is_open_for(call.task().position(descriptor).flags, false))
        side = {.path = {}, .op = Op::read, .copy = {.maps = true}};
      if (side.op == Op::read && !call.needs(Needs::copies)) return proceed;
      return imply(call, "mmap", side, descriptor);
    case SYS_lseek: return proceed;
    case SYS_fcntl: side.flags = guest::lock_flags(call.descriptor(1)).value_or(0); [[fallthrough]];
    case SYS_flock:
      return call.needs(Needs::copies) && descriptor >= 0 ? imply(call, "lock", side, descriptor) : proceed;
    case SYS_ioctl:
      if (static_cast<uint32_t>(call.argument(1)) == FIDEDUPERANGE) return check_dedupe(call, side);
      return descriptor < 0 ? proceed : imply(call, "ioctl", side, descriptor);
    default: return imply(call, "file_setattr", side, descriptor, name());
  }
}

}  // namespace

Reply serve_implied(Call& call) {
  const Reply reply = call.needs(Needs::exact_paths) ? check(call) : proceed;
  if (!reply && call.shape().number == SYS_connect) note_connect(call.task(), call.descriptor(0));
  return reply;
}

/// The new program inherits the filter. Beyond the guards, this only reports a program that the filter misses, or one
/// that loses rights.
Reply serve_exec(Call& call) {
  Task& task = call.task();
  task.expect_exec();
  const int directory = call.descriptor(call.shape().descriptor);
  const std::optional<std::string> name = task.read_text(call.argument(call.shape().path));
  if (!name) return proceed;
  if (const Reply reply = call.needs(Needs::exact_paths) ? check_exec(call, directory, *name) : proceed) return reply;
  const guest::Inspection inspection = guest::inspect_program({.path = task.route_to(directory, *name).c_str()});
  if (inspection.is_foreign && !task.tolerate(*name, inspection.obstacle)) return -EACCES;
  if (!inspection.rights.empty() && task.has_no_new_privs()) {
    guest::MessageText message;
    message.append_escaped(*name) << " runs without its rights: " << inspection.rights
                                  << ", and the seccomp filter above it needs no_new_privs";
    task.say(message.view());
  }
  return proceed;
}

Reply serve_getcwd(Call& call) {
  if (!call.needs(Needs::redirects)) return proceed;
  CallPaths paths{call};
  paths.add({.path = {}, .op = Op::access}, AT_FDCWD, std::nullopt);
  const std::string& name = paths.operands()[0].path;
  if (name == call.task().real_path(AT_FDCWD)) return proceed;
  if (name.size() >= call.argument(1)) return -ERANGE;
  if (call.is_abandoned() || !call.task().write(call.argument(0), name.c_str(), name.size() + 1)) return -EFAULT;
  return name.size() + 1;
}

}  // namespace weir::supervisor
